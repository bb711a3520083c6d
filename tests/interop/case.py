"""The base class of every interop test."""

import json
import shlex
import time
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from tests.guest import Guest, Host, Machine, Network, Process

from .lustre import KernelNode, Lustre

# What consecutive classes share. A class that boots its own guests closes it first.
shared_fixtures = ExitStack()


def parse_report(output: str) -> Any:
    """Returns the JSON document in `output`. Lines of standard error may surround it."""
    if "{" not in output:
        raise AssertionError(f"no JSON report in the output:\n{output}")
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0]


class InteropCase(unittest.TestCase):
    """Boots one guest per class. Each test starts with LNet down, and fails on a kernel error."""

    # The runner sets these three, in a subclass for each Lustre version.
    lustre: ClassVar[Lustre]
    versions: ClassVar[list[Lustre]]  # for tests that mix versions; includes `lustre`
    ulnet_path: ClassVar[Path]

    lnet_parameters: ClassVar[str] = ""  # for the kernel's lnet module
    nics: ClassVar[int] = 1
    expected_errors: ClassVar[tuple[str, ...]] = ()  # substrings of allowed kernel error lines

    network: ClassVar[Network]
    host: ClassVar[Host]
    kernel: ClassVar[KernelNode]

    @classmethod
    def get_unsupported_reason(cls) -> str | None:
        """Returns the reason that `cls.lustre` cannot run this class, or None."""
        return None

    @classmethod
    def setUpClass(cls) -> None:
        if not hasattr(cls, "lustre"):
            raise unittest.SkipTest("no Lustre directory given: run `./dev interop DIR`")
        cls.start_guests()
        cls.host = cls.network.host

    @classmethod
    def start_guests(cls) -> None:
        shared_fixtures.close()
        cls.network = cls.enterClassContext(Network())
        cls.kernel = cls.boot_kernel(nics=cls.nics)

    @classmethod
    def boot_kernel(cls, lustre: Lustre | None = None, nics: int = 1) -> KernelNode:
        """Boots a guest that runs until the last test of the class has finished."""
        guest = cls.enterClassContext(Guest(cls.network, nics=nics))
        return KernelNode(guest, lustre or cls.lustre, cls.lnet_parameters)

    def setUp(self) -> None:
        self.addCleanup(self._stop_kernel, self.kernel)

    def _stop_kernel(self, kernel: KernelNode) -> None:
        kernel.stop()
        self.assert_clean_log(kernel)

    def assert_clean_log(self, kernel: KernelNode) -> None:
        errors = [line for line in kernel.read_log_errors()
                  if not any(part in line for part in self.expected_errors)]
        self.assertFalse(errors, "the kernel logged errors:\n" + "\n".join(errors))

    def make_command(self, arguments: str) -> str:
        """Returns the command line that runs ulnet, on the host or in a guest."""
        return f"{shlex.quote(str(self.ulnet_path))} {arguments}"

    def start_server(self, *nids: str, flags: str = "", machine: Machine | None = None) -> Process:
        """Starts a node, by default on the host. Unless killed, it must exit with status 0."""
        nid_flags = " ".join(f"--nid {nid}" for nid in nids)
        server = (machine or self.host).start(self.make_command(f"serve {nid_flags} {flags}"))
        self.addCleanup(self._stop_server, server)
        server.wait_for("ready")
        return server

    def _stop_server(self, server: Process) -> None:
        status, output = server.terminate()
        if not server.killed:
            self.assertEqual(status, 0, output)

    def ping_from_host(self, nid: str, options: str = "") -> dict[str, Any]:
        """Pings `nid` from the host and returns the JSON report. The ping must succeed."""
        output = self.host.check(self.make_command(f"ping --json --timeout 10 {options} {nid}"))
        (report,) = parse_report(output)["ping"]
        return dict(report)

    def run_doctor(self, arguments: str, status: int = 0,
                   machine: Machine | None = None) -> list[dict[str, str]]:
        """Returns the steps of `ulnet doctor`, which must exit with `status`."""
        result = (machine or self.host).run(self.make_command(f"doctor --json {arguments}"))
        self.assertEqual(result.status, status, result.output)
        return list(parse_report(result.output)["steps"])

    def assert_large_payloads_pass(self, arguments: str, machine: Machine | None = None) -> None:
        steps = self.run_doctor(f"--timeout 60 {arguments}", machine=machine)
        verdicts = {step["step"]: step["verdict"] for step in steps}  # the server's steps are last
        self.assertEqual([verdicts["large send"], verdicts["large receive"]], ["pass"] * 2, steps)

    def wait_until(self, condition: Callable[[], bool], description: str,
                   timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            self.assertLess(time.monotonic(), deadline, f"timed out waiting until {description}")
            time.sleep(0.2)
