"""Kernel LNet on a guest, from modules and tools that were built elsewhere."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.guest import Guest

ERROR_PATTERN = re.compile(r"LNetError|LustreError|LBUG|Oops|BUG:|WARNING:|Call Trace")
# Lustre 2.17 logs this on every unconfigure, regardless of its peers.
IGNORED_ERROR_PATTERN = re.compile(r"lnet_acceptor_remove_socket\(\)\) Interface \S+ not found")
# A kernel with FORTIFY_SOURCE logs this for Lustre 2.15's first selftest read or write.
FORTIFY_PATTERN = re.compile(r"WARNING: [^\n]* brw_client_prep_rpc\+.*?end trace", re.DOTALL)

ROUTER_CHECK_SECONDS = 5
# The kernel logs each route state change as an error, with any router.
ROUTE_CHANGES = ("lnet_set_route_aliveness", "routing feature is not turned on")
# Module parameters. With the defaults, a new router is used only after one or two minutes.
FAST_ROUTER_CHECKS = f"alive_router_check_interval={ROUTER_CHECK_SECONDS} router_ping_timeout=10"


@dataclass(frozen=True)
class Lustre:
    """One built version: a directory with modules/, bin/ and optionally lib/."""

    directory: Path

    @staticmethod
    def find_all(directory: Path) -> list["Lustre"]:
        candidates = [directory, *sorted(directory.iterdir())]
        return [Lustre(path.resolve()) for path in candidates
                if (path / "modules" / "lnet.ko").is_file()]

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def version(self) -> tuple[int, int]:
        text = subprocess.check_output(self.make_command("lctl --version"), shell=True, text=True)
        match = re.search(r"(\d+)\.(\d+)", text)
        if not match:
            raise RuntimeError(f"no version in the output of `lctl --version`: {text!r}")
        return int(match[1]), int(match[2])

    def has_module(self, module: str) -> bool:
        return (self.directory / "modules" / f"{module}.ko").is_file()

    def has_tool(self, tool: str) -> bool:
        return (self.directory / "bin" / tool).is_file()

    @property
    def environment(self) -> str:
        """The shell assignments that Lustre's tools need."""
        directory = shlex.quote(str(self.directory))
        # mount.lustre finds its back ends in $LUSTRE/utils, and mkfs.lustre finds zfs on PATH.
        return f"LUSTRE={directory} LD_LIBRARY_PATH={directory}/lib PATH={directory}/bin:$PATH"

    def make_command(self, line: str) -> str:
        """Returns the shell command for `line`, which starts with the name of a Lustre tool."""
        return f"{self.environment} {shlex.quote(str(self.directory))}/bin/{line}"


class KernelNode:
    """Starts with LNet and its tcp driver loaded, and no net configured."""

    def __init__(self, guest: Guest, lustre: Lustre, lnet_parameters: str = "") -> None:
        self.guest = guest
        self.lustre = lustre
        self._loaded: set[str] = set()
        self._setup_commands: list[str] = []  # the lnetctl commands that `restart` repeats
        self.load_module("lnet", lnet_parameters)
        self.load_module("ksocklnd")
        # Lustre rate-limits repeated messages, which would hide a test's errors.
        guest.check("echo 0 >/sys/module/libcfs/parameters/libcfs_console_ratelimit")

    def load_module(self, module: str, parameters: str = "") -> None:
        """Loads `module` after its dependencies: Lustre's modules are outside modprobe's path."""
        if module in self._loaded:
            return
        if self.lustre.has_module(module):
            path = self.lustre.directory / "modules" / f"{module}.ko"
            dependencies = subprocess.check_output(["modinfo", "-F", "depends", path], text=True)
            for dependency in dependencies.replace(",", " ").split():
                self.load_module(dependency)
            self.guest.check(f"insmod {shlex.quote(str(path))} {parameters}")
        else:
            self.guest.check(f"modprobe {module} {parameters}")
        self._loaded.add(module)

    def unload_module(self, module: str) -> None:
        self.guest.check(f"rmmod {module}")
        self._loaded.remove(module)

    def run_tool(self, line: str) -> str:
        """Returns the output of `line`, which starts with a tool's name and must succeed."""
        return self.guest.check(self.lustre.make_command(line))

    def run_lnetctl(self, arguments: str) -> str:
        return self.run_tool(f"lnetctl {arguments}")

    def add_net(self, net: str = "tcp", *, nic: int = 0, ipv6: bool = False,
                options: str = "") -> str:
        """Adds an NI, configuring LNet first if necessary. Returns the new NID."""
        address = self.guest.addresses[nic]
        nid = f"{address.ipv6 if ipv6 else address.ipv4}@{net}"
        if not self._setup_commands:
            self._configure("lnet configure")
        selector = f"--nid {nid}" if ipv6 else f"--net {net} --if eth{nic}"
        # The guest has its routes already, and lacks the script that lnetctl would run for them.
        self._configure(f"net add {selector} --skip-mr-route-setup {options}")
        return nid

    def stop(self) -> None:
        """Unconfigures LNet, and clears the commands that `restart` repeats."""
        if self._setup_commands:
            self._setup_commands = []
            self.run_lnetctl("lnet unconfigure")

    def restart(self) -> None:
        """Restarts LNet with the same nets, a new incarnation and an empty peer table."""
        setup_commands = self._setup_commands
        self.stop()
        for arguments in setup_commands:
            self._configure(arguments)

    def ping(self, nid: str) -> list[str]:
        """Returns the NIDs in the ping reply from `nid`."""
        return _parse_nids(self.run_lnetctl(f"ping --timeout 10 {nid}"))

    def discover(self, nid: str) -> list[str]:
        """Runs discovery on `nid` and returns the peer's NIDs."""
        return _parse_nids(self.run_lnetctl(f"discover {nid}"))

    def get_peer_nids(self, nid: str) -> list[str]:
        """Returns the NIDs in the peer table entry for `nid`."""
        return _parse_nids(self.run_lnetctl(f"peer show --nid {nid}"))

    def count_routes_up(self) -> int:
        return self.run_lnetctl("route show -v").count("state: up")

    def read_statistic(self, name: str) -> int:
        """Returns the counter `name` of `lnetctl stats show`."""
        return int(re.findall(rf"\b{name}: (\d+)", self.run_lnetctl("stats show"))[0])

    def list_connections(self) -> list[tuple[str, str]]:
        """Returns the guest's established TCP connections, as (local, remote) ADDRESS:PORT."""
        rows = map(str.split, self.guest.check("ss -Htn state established").splitlines())
        return sorted((row[2], row[3]) for row in rows)

    def read_log_errors(self) -> list[str]:
        """Returns the errors that the kernel has logged since the last call."""
        log = FORTIFY_PATTERN.sub("", self.guest.read_dmesg(clear=True))
        return [line for line in log.splitlines()
                if ERROR_PATTERN.search(line) and not IGNORED_ERROR_PATTERN.search(line)]

    def _configure(self, arguments: str) -> None:
        self.run_lnetctl(arguments)
        self._setup_commands.append(arguments)


def _parse_nids(yaml: str) -> list[str]:
    # Some versions report a failure only in the output, and exit with status 0.
    if "errno:" in yaml:
        raise AssertionError(f"lnetctl reported a failure:\n{yaml}")
    return re.findall(r"^\s*-\s+nid: \"?([^\s\"]+)", yaml, re.MULTILINE)
