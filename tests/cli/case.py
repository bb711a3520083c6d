"""Base class of the CLI tests. Run one file with `python3 -m tests.cli.NAME PROGRAM [TEST]...`."""

import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

TIMEOUT_SECONDS = 60  # Expires only in a failing test.
SKIP_EXIT_CODE = 77
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")

# The namespace has 192.0.2.11 and .12, and 2001:db8::11 and ::12. Packets to 203.0.113.0/24 are
# dropped, and no other address has a route.
PRIVATE_NETWORK = """
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip route add 203.0.113.0/24 dev lo src 127.0.0.1
for host in 11 12; do
  ip address add 192.0.2.$host dev lo
  ip address add 2001:db8::$host dev lo nodad
done
ULNET_TEST_IN_NAMESPACE=1 exec "$@"
"""

Program = subprocess.Popen[str]
CompletedProgram = subprocess.CompletedProcess[str]


def encode_frame(kind: bytes, content: bytes = b"") -> bytes:
    """Returns a frame of the control socket's protocol."""
    return kind + struct.pack("I", len(content)) + content


def encode_command(line: bytes) -> bytes:
    return b"".join(encode_frame(b"w", word) for word in line.split()) + encode_frame(b"r")


class ProgramCase(unittest.TestCase):
    program: ClassVar[str]

    @classmethod
    def has_sanitizer(cls) -> bool:
        symbols = subprocess.check_output(["nm", "--dynamic", cls.program])
        return b"__asan_init" in symbols or b"__tsan_init" in symbols

    def start_ulnet(self, arguments: str, wrapper: Sequence[str] = ()) -> Program:
        """Starts ulnet under the `wrapper` command. The test's cleanup kills the process."""
        child = self.enterContext(subprocess.Popen(
            [*wrapper, "setpriv", "--pdeathsig", "KILL", self.program, *arguments.split()],
            text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        self.addCleanup(child.kill)
        return child

    def wait_for_exit(self, child: Program, status: int = 0) -> CompletedProgram:
        stdout, stderr = child.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(child.returncode, status, f"{child.args!r}\n{stdout}{stderr}")
        return CompletedProgram(child.args, status, stdout, stderr)

    def run_ulnet(self, arguments: str, status: int = 0,
                  wrapper: Sequence[str] = ()) -> CompletedProgram:
        return self.wait_for_exit(self.start_ulnet(arguments, wrapper), status)

    def start_server(self, arguments: str, wrapper: Sequence[str] = ()) -> Program:
        server = self.start_ulnet(f"serve {arguments}", wrapper)
        assert server.stdout
        if not server.stdout.readline().startswith("ready"):
            self.fail(server.communicate(timeout=TIMEOUT_SECONDS)[1])
        return server

    def run_ping(self, arguments: str, status: int = 0, wrapper: Sequence[str] = ()) -> list[Any]:
        output = self.run_ulnet(f"ping --json {arguments}", status, wrapper).stdout
        return list(json.loads(output)["ping"])

    def make_directory(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory()))

    def make_user_wrappers(self, *user_ids: int) -> list[tuple[str, ...]]:
        """Returns a `wrapper` for each user, and lets those users execute the program."""
        wrappers: list[tuple[str, ...]] = [
            ("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups")
            for user in user_ids]
        if subprocess.run([*wrappers[0], "true"], capture_output=True).returncode != 0:
            self.skipTest("only root can act as other users")
        directory = self.make_directory()
        directory.chmod(0o755)
        self.addCleanup(setattr, ProgramCase, "program", self.program)
        ProgramCase.program = shutil.copy(self.program, directory)
        return wrappers

    def write_files(self, *contents: str | bytes) -> str:
        """Writes each of `contents` to a file, and returns the space-separated paths."""
        directory = self.make_directory()
        for index, content in enumerate(contents):
            (directory / f"{index}.conf").write_bytes(
                content.encode() if isinstance(content, str) else content)
        return " ".join(str(directory / f"{index}.conf") for index in range(len(contents)))

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            self.assertLess(time.monotonic(), deadline,
                            f"condition still false after {TIMEOUT_SECONDS} s")
            time.sleep(0.02)

    def wait_for_control_socket(self) -> None:
        self.wait_until(lambda: subprocess.run([self.program, "list_nids"],
                                               capture_output=True).returncode == 0)


def enter_private_network(keep_users: bool = False) -> None:
    """Re-executes this script in new user and network namespaces, with all capabilities.

    With `keep_users`, root stays in its user namespace, where it can act as other users, and any
    other user keeps its uid.
    """
    if "ULNET_TEST_IN_NAMESPACE" not in os.environ:
        for flags in [["-n"], ["-Ucn", "--keep-caps"]] if keep_users else [["-Urn"]]:
            if subprocess.run(["unshare", *flags, "true"], capture_output=True).returncode == 0:
                os.execvp("unshare", ["unshare", *flags, "sh", "-ec", PRIVATE_NETWORK, "sh",
                                      sys.executable, *sys.orig_argv[1:]])
        print("skipped: no permission to create namespaces")
        sys.exit(SKIP_EXIT_CODE)


def main(keep_users: bool = False) -> None:
    """Runs the calling file's tests in a private network."""
    enter_private_network(keep_users)
    ProgramCase.program = sys.argv.pop(1)
    unittest.main(verbosity=2)  # Verbosity 2 prints the reason for each skipped test.
