"""The two clients, behind one interface: a kernel mount with coreutils and lfs, and ulnet."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tests.guest import TIMEOUT, Guest, Machine

from . import tree

LFS_TOOLS = {"find", "getstripe", "getdirstripe", "path2fid"}


class Output(NamedTuple):
    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout)


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()

    def make_wrapper(self, may_bind_privileged_port: bool = False) -> list[str]:
        """Returns the start of a command line that runs as this user."""
        groups = f"--groups={','.join(map(str, self.groups))}" if self.groups else "--clear-groups"
        capabilities = ["--inh-caps=+net_bind_service", "--ambient-caps=+net_bind_service"]
        return ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", groups,
                *(capabilities if may_bind_privileged_port else [])]


class Shell:
    """Runs commands on this host: directly, or in the namespace of `machine`."""

    def __init__(self, directory: Path, machine: Machine | None = None) -> None:
        self.directory = directory
        self._machine = machine
        self._directory_on_machine = str(directory)

    def run(self, command: str) -> Output:
        # A Machine merges the two streams, and decodes them.
        prefix = shlex.quote(self._directory_on_machine)
        line = f"exec >{prefix}/stdout 2>{prefix}/stderr; {command}"
        if self._machine:
            status = self._machine.run(line, 3 * TIMEOUT).status
        else:
            status = subprocess.run(["bash", "-c", line], timeout=TIMEOUT).returncode
        return Output(status, (self.directory / "stdout").read_bytes(),
                      (self.directory / "stderr").read_text(errors="replace"))


class GuestShell(Shell):
    def __init__(self, guest: Guest) -> None:
        super().__init__(guest.shared, guest)
        self._directory_on_machine = "/run/shared"

    def install_tree_script(self) -> str:
        """Returns the command that runs tree.py in the guest."""
        shutil.copy(tree.__file__, self.directory)
        return f"python3 {self._directory_on_machine}/tree.py"


def require_success(output: Output) -> Output:
    if output.status != 0:
        raise AssertionError(f"exit status {output.status}:\n{output.stderr}")
    return output


class Client(ABC):
    """Paths start at the root of the file system, in arguments and in output."""

    def __init__(self, shell: Shell, root: str) -> None:
        self.shell = shell
        self.root = root

    def run(self, command: str, *paths: str, user: User | None = None) -> Output:
        """`command` is a tool of coreutils or lfs, and its flags."""
        tool, *flags = shlex.split(command)
        operands = [f"{self.root}/{path}" for path in paths]
        arguments = [*operands, *flags] if tool == "find" else [*flags, *operands]
        line = self._make_line(tool, arguments, user)
        output = self.shell.run(f"export LC_ALL=C.UTF-8 TZ=UTC; {line}")
        return output._replace(stdout=output.stdout.replace(f"{self.root}/".encode(), b""))

    def check(self, command: str, *paths: str) -> str:
        return require_success(self.run(command, *paths)).text

    @abstractmethod
    def scan_tree(self, path: str) -> dict[str, Any]:
        """Returns tree.scan_tree() of the directory, as this client presents it."""

    @abstractmethod
    def measure_data(self, path: str) -> dict[str, int]:
        """Returns tree.measure_data() of the directory, as this client presents it."""

    @abstractmethod
    def _make_line(self, tool: str, arguments: Sequence[str], user: User | None) -> str:
        pass


class MountClient(Client):
    """A kernel client. `environment` has the assignments that put lfs on PATH."""

    def __init__(self, guest: Guest, mount_point: str, environment: str) -> None:
        shell = GuestShell(guest)
        super().__init__(shell, mount_point)
        self._environment = environment
        self._script = shell.install_tree_script()

    def scan_tree(self, path: str) -> dict[str, Any]:
        return self._run_script("scan", path)

    def measure_data(self, path: str) -> dict[str, int]:
        return self._run_script("measure", path)

    def _run_script(self, verb: str, path: str) -> dict[str, Any]:
        output = self.shell.run(f"{self._script} {verb} {self.root}/{path}")
        return dict(json.loads(require_success(output).stdout))

    def _make_line(self, tool: str, arguments: Sequence[str], user: User | None) -> str:
        words = [*(user.make_wrapper() if user else []), *(["lfs"] if tool in LFS_TOOLS else []),
                 tool, *arguments]
        return f"{self._environment} {shlex.join(words)}"


class UlnetClient(Client):
    """Other users run it with a privileged port, unless `control_socket` names a daemon's."""

    def __init__(self, shell: Shell, program: str | Path, source: str,
                 control_socket: str = "") -> None:
        super().__init__(shell, source)
        self._control_socket = control_socket
        # Other users may not be able to reach the build directory.
        shell.directory.chmod(0o755)
        self._program = shutil.copy(program, shell.directory)

    def scan_tree(self, path: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as directory:
            return tree.scan_tree(self._copy(path, directory))

    def measure_data(self, path: str) -> dict[str, int]:
        with tempfile.TemporaryDirectory() as directory:
            return tree.measure_data(self._copy(path, directory))

    def _copy(self, path: str, directory: str) -> str:
        copy = f"{directory}/copy"
        require_success(self.shell.run(self._make_line("cp", ["-a", f"{self.root}/{path}", copy])))
        return copy

    def _make_line(self, tool: str, arguments: Sequence[str], user: User | None = None) -> str:
        wrapper = user.make_wrapper(not self._control_socket) if user else []
        control = ["env", f"ULNET_CONTROL={self._control_socket}"] if self._control_socket else []
        return shlex.join([*wrapper, *control, self._program, "fs", tool, *arguments])
