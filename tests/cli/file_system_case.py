"""Base class of the tests of the commands on files, which run against `ulnet fs serve`."""

import contextlib
import os
import pty
import subprocess
import termios
import tty
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tests.cli.case import TIMEOUT_SECONDS, ProgramCase

SERVER_NID = "192.0.2.11@tcp"
Argument = str | bytes | Path
CompletedCommand = subprocess.CompletedProcess[bytes]


@contextlib.contextmanager
def serve_directory(directory: Path, *flags: str, nid: str = SERVER_NID) -> Iterator[str]:
    """Serves a copy of `directory`, and yields the address of the file system."""
    command = ["setpriv", "--pdeathsig", "KILL", ProgramCase.program, "fs", "serve", "--nid", nid,
               "--name", "test", "--load", str(directory), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        assert server.stdout
        try:
            if not any(line.startswith(b"ready") for line in server.stdout):
                raise AssertionError(server.communicate(timeout=TIMEOUT_SECONDS)[1].decode())
            yield f"{nid}:/test"
        finally:
            server.terminate()
        errors = server.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert server.returncode == 0, errors.decode()


def run_on_terminal(command: Sequence[Argument], width: int = 80,
                    environment: Mapping[str, str] | None = None) -> bytes:
    """Returns what `command` writes to a terminal that is its standard output and error."""
    controller, terminal = pty.openpty()
    tty.setraw(terminal)
    termios.tcsetwinsize(terminal, (24, width))
    output = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        with contextlib.suppress(OSError):  # EIO, once the command has closed the terminal.
            while block := os.read(controller, 65536):
                output += block
    os.close(controller)
    return output


class FileSystemCase(ProgramCase):
    def serve_directory(self, directory: Path, *flags: str, nid: str = SERVER_NID) -> str:
        """Serves a copy of `directory` until the test ends, and returns its address."""
        return self.enterContext(serve_directory(directory, *flags, nid=nid))

    def run_fs(self, *arguments: Argument, status: int = 0,
               wrapper: Sequence[str] = ()) -> CompletedCommand:
        """Runs `ulnet fs` under the `wrapper` command, and checks its exit status."""
        result = subprocess.run([*wrapper, self.program, "fs", *arguments], capture_output=True,
                                timeout=TIMEOUT_SECONDS)
        self.assertEqual(result.returncode, status, f"{arguments!r}\n{result.stderr!r}")
        return result
