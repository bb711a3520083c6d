"""The two consoles of selftest: the kernel's `lst`, and `ulnet selftest`."""

import re
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tests.guest import Machine, Process

from .case import parse_report
from .lustre import KernelNode


@dataclass(frozen=True)
class Endpoint:
    """The machine, unused NID and extra flags, such as routes, for one ulnet process."""

    machine: Machine
    nid: str
    flags: str = ""

    def start_node(self, program: Path, flags: str = "") -> Process:
        """Starts a test node, and returns when it is ready."""
        node = self.machine.start(
            f"{shlex.quote(str(program))} serve --selftest --nid {self.nid} {self.flags} {flags}")
        node.wait_for("ready")
        return node

    def start_console(self, program: Path, arguments: str) -> Process:
        return self.machine.start(f"{shlex.quote(str(program))} selftest {arguments} "
                                  f"--source {self.nid} {self.flags} --timeout 30 --json")

    def run_selftest(self, program: Path, arguments: str) -> Any:
        """Runs `ulnet selftest` and returns its JSON report. The run must succeed."""
        console = self.start_console(program, arguments)
        if console.wait().status != 0:
            raise console.make_error("failed")
        return read_report(console)


def read_report(console: Process) -> Any:
    """Waits for `ulnet selftest --json`, and returns its report."""
    return parse_report(console.wait().output)


class Lst:
    """An `lst` session, as a context manager. Each NID is in a separate group."""

    def __init__(self, kernel: KernelNode, *nids: str, features: int = 1) -> None:
        self._kernel = kernel
        self._groups = {nid: f"g{number}" for number, nid in enumerate(nids)}
        self._features = features

    def __enter__(self) -> Self:
        self("new_session interop",
             *(f"add_group {group} {nid}" for nid, group in self._groups.items()))
        return self

    def __exit__(self, *_: object) -> None:
        self("end_session")

    def __call__(self, *commands: str) -> str:
        """Runs `commands`, which must all succeed, and returns their output."""
        lines = (self._kernel.lustre.make_command(f"lst {command}") for command in commands)
        output = self._kernel.guest.check(
            f"export LST_SESSION=1 LST_FEATURES={self._features}; " + " && ".join(lines))
        # lst reports many failures only in its output, not in its exit status.
        if re.search(r"(?i)fail(?!ed: 0)|can't|unknown,", output):
            raise AssertionError(f"lst reported a failure:\n{output}")
        return output

    def add_tests(self, client: str, server: str, *tests: str) -> None:
        group_flags = f"--from {self._groups[client]} --to {self._groups[server]}"
        self(*(f"add_test --batch batch {group_flags} {test}" for test in tests))

    def wait_until_stopped(self) -> None:
        deadline = time.monotonic() + 100
        while "is stopped" not in self("query batch --delay 1"):
            if time.monotonic() > deadline:
                raise AssertionError("the lst batch did not stop within 100 s")
            time.sleep(0.3)

    def read_rates(self, nid: str) -> list[float]:
        """Returns messages/s received and sent, then MiB/s received and sent."""
        output = self(f"stat --delay 1 --count 1 {self._groups[nid]}")
        return [float(number) for number in re.findall(r"Avg: (\S+)", output)]

    def ping(self, nid: str) -> str:
        """Returns lst's output for `nid`: the node's state and its session's name."""
        return self(f"ping --nodes {nid}")

    def read_error_counts(self) -> dict[str, int]:
        """Returns the number of failed RPCs for each client that has any."""
        counts = {}
        for nid, group in self._groups.items():  # One at a time: 2.17 garbles the NIDs here.
            output = self(f"show_error --session {group}")
            if "Total 0 error nodes" not in output:
                (match,) = re.findall(r"(\d+) brw errors, (\d+) ping errors", output)
                counts[nid] = sum(map(int, match))
        return counts
