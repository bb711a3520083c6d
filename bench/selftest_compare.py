"""Compares ulnet with kernel LNet in the same two guests, measured by the same selftest console.

    python3 -m bench.selftest_compare DIR [--net o2ib] [--router kernel,ulnet]

DIR is one built Lustre version; see tests/interop/README.md. In each round the guests alternate
between kernel LNet and ulnet. The guests are emulated, so only the ratios are meaningful.
"""

import argparse
import contextlib
import json
import shlex
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.guest import Guest, Network, get_skip_reason
from tests.interop.lustre import FAST_ROUTER_CHECKS, KernelNode, Lustre
from tests.interop.selftest import Endpoint

KERNEL, ULNET = "kernel", "ulnet"
# Each workload's flags, and the minimum ratio of ulnet-to-ulnet to kernel-to-kernel on tcp.
WORKLOADS = {
    "ping --concurrency 1": 1.2,
    "ping --concurrency 8": 2.0,
    "ping --concurrency 64": 4.0,
    "write --size 4K": 2.0,
    "write --size 1M": 1.2,
    "read --size 1M": 1.2,
}
# On o2ib the minimum is mostly 1.0, because the emulated device limits both stacks.
RDMA_MIN_RATIOS = dict.fromkeys(WORKLOADS, 1.0) | {"ping --concurrency 64": 2.0}
MIXED_MIN_RATIO = 0.9

# The stack of the client, of the router if there is one, and of the server.
StackCombination = tuple[str, ...]
# Rates in RPC/s, keyed by workload and then by stack combination.
Samples = dict[str, dict[str, list[float]]]


@dataclass
class GuestNode:
    """A guest that runs either stack, with the same NIDs."""

    kernel: KernelNode
    program: Path
    nets: list[str]
    route: tuple[str, str] | None = None  # a net, and its gateway

    def get_nid(self, nic: int = 0) -> str:
        return f"{self.kernel.guest.addresses[nic].ipv4}@{self.nets[nic]}"

    def run_stack(self, stack: str) -> contextlib.AbstractContextManager[None]:
        return self._run_kernel_stack() if stack == KERNEL else self._run_ulnet_stack()

    @contextlib.contextmanager
    def _run_kernel_stack(self) -> Iterator[None]:
        for nic, net in enumerate(self.nets):
            self.kernel.add_net(net, nic=nic)
        if len(self.nets) > 1:
            self.kernel.run_lnetctl("set routing 1")
        if self.route:
            self.kernel.run_lnetctl("route add --net {} --gateway {}".format(*self.route))
            self.kernel.discover(self.route[1])
        self.kernel.load_module("lnet_selftest")
        yield
        self.kernel.unload_module("lnet_selftest")
        self.kernel.stop()

    @contextlib.contextmanager
    def _run_ulnet_stack(self) -> Iterator[None]:
        flags = f"--nid {self.get_nid(1)} --routing" if len(self.nets) > 1 else ""
        node = self.make_endpoint(self.get_nid(), flags).start_node(self.program)
        yield
        node.terminate()

    def wait_for_route(self) -> None:
        """A kernel router starts routing after a delay. Network's `lifetime` bounds the wait."""
        while self.route and not self.kernel.count_routes_up():
            time.sleep(1)

    def make_endpoint(self, nid: str, flags: str = "") -> Endpoint:
        route = " --route {}={}".format(*self.route) if self.route else ""
        return Endpoint(self.kernel.guest, nid, flags + route)


class Testbed:
    """The guests, in the order of a StackCombination, and the console."""

    def __init__(self, cleanup: contextlib.ExitStack, options: argparse.Namespace) -> None:
        self._options = options
        self._cleanup = cleanup
        self._network = cleanup.enter_context(Network())
        client_net, server_net = options.net, options.far_net if options.router else options.net
        client, server = self._boot_guest([client_net]), self._boot_guest([server_net])
        self.nodes = [client, server]
        if options.router:
            router = self._boot_guest([client_net, server_net])
            client.route = (server_net, router.get_nid(0))
            server.route = (client_net, router.get_nid(1))
            self.nodes.insert(1, router)

        address = self._network.host.address.ipv4
        if client_net.startswith("o2ib"):  # Only a guest has RDMA.
            address = self._network.new_address().ipv4
            client.kernel.guest.check(f"ip address add {address}/24 dev eth0")
        self._console = client.make_endpoint(f"{address}@{client_net}")
        self._console_program = client.program
        if client_net.startswith("tcp"):
            self._console_program = options.ulnet
            self._console = Endpoint(self._network.host, self._console.nid, self._console.flags)

    def _boot_guest(self, nets: list[str]) -> GuestNode:
        guest = self._cleanup.enter_context(Guest(self._network, nics=len(nets)))
        kernel = KernelNode(guest, Lustre(self._options.lustre.resolve()), FAST_ROUTER_CHECKS)
        for nic, net in enumerate(nets):
            if net.startswith("o2ib"):
                guest.add_rdma_device(nic)
                kernel.load_module("ko2iblnd")
        # The kernel's closed connections would keep the port in TIME_WAIT for a minute.
        guest.check("echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets")
        # Otherwise the guest would page the program in from the host during a measurement.
        guest.check(f"cp {shlex.quote(str(self._options.ulnet))} /run/ulnet")
        return GuestNode(kernel, Path("/run/ulnet"), nets)

    def measure_combination(self, combination: StackCombination,
                            workloads: list[str]) -> Iterator[tuple[str, float]]:
        with contextlib.ExitStack() as started_stacks:
            # Start the router first, so that the other nodes' gateway is up when they start.
            for node, stack in sorted(zip(self.nodes, combination), key=lambda s: -len(s[0].nets)):
                started_stacks.enter_context(node.run_stack(stack))
            for node in self.nodes:
                node.wait_for_route()
            node_flags = f"--from {self.nodes[0].get_nid()} --to {self.nodes[-1].get_nid()}"
            for workload in workloads:
                report = self._console.run_selftest(
                    self._console_program,
                    f"{workload} {node_flags} --seconds {self._options.seconds}")
                yield workload, report["rpcs_per_second"]


def list_combinations(options: argparse.Namespace) -> list[StackCombination]:
    """The first combination is the baseline."""
    if options.router:
        return [(KERNEL, router, KERNEL) for router in options.router]
    mixed: list[StackCombination] = [] if options.unmixed else [(ULNET, KERNEL), (KERNEL, ULNET)]
    return [(KERNEL, KERNEL), (ULNET, ULNET), *mixed]


def get_min_ratio(workload: str, name: str, options: argparse.Namespace) -> float | None:
    if options.router:
        return None
    if KERNEL in name:
        return MIXED_MIN_RATIO
    return (WORKLOADS if options.net.startswith("tcp") else RDMA_MIN_RATIOS).get(workload)


def print_table(samples: Samples, options: argparse.Namespace) -> bool:
    """Returns True if every ratio reached its minimum."""
    names = [" to ".join(combination) for combination in list_combinations(options)]
    print("| Workload | Runs | " + " | ".join(names) + " |\n|---|--:|" + "--:|" * len(names))
    passed = True
    for workload in options.workloads:
        baseline, *others = (statistics.median(samples[workload][name]) for name in names)
        cells = [f"`{workload}`", str(len(samples[workload][names[0]])), f"{baseline:,.0f} RPC/s"]
        for name, rate in zip(names[1:], others):
            min_ratio = get_min_ratio(workload, name, options)
            missed = min_ratio is not None and rate / baseline < min_ratio
            cells.append(f"{rate / baseline:.2f}x" + (f", below {min_ratio}x" if missed else ""))
            passed = passed and not missed
        print("| " + " | ".join(cells) + " |")
    return passed


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench.selftest_compare", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lustre", metavar="DIR", type=Path)
    parser.add_argument("--ulnet", type=lambda path: Path(path).resolve(),
                        default=str(Path(__file__).parent.parent / "build/release/ulnet"))
    parser.add_argument("--net", default="tcp", help="the client's net (default: tcp)")
    parser.add_argument("--router", type=lambda names: names.split(","), default=[],
                        metavar="kernel,ulnet", help="stacks to compare as the router")
    parser.add_argument("--far-net", default="tcp1",
                        help="the server's net with --router (default: tcp1)")
    parser.add_argument("--work", dest="workloads", action="append", metavar="FLAGS",
                        help="`ulnet selftest` arguments, such as 'read --size 64K'; repeatable")
    parser.add_argument("--unmixed", action="store_true", help="never pair ulnet with a kernel")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--samples", type=Path, metavar="FILE",
                        help="accumulate samples in FILE, to split a comparison over several runs")
    options = parser.parse_args()
    options.workloads = options.workloads or list(WORKLOADS)
    if not set(options.router) <= {KERNEL, ULNET}:
        parser.error(f"--router accepts kernel and ulnet, got {','.join(options.router)}")
    if reason := get_skip_reason():
        parser.error(reason)
    return options


def main() -> int:
    options = parse_options()
    samples: Samples = defaultdict(dict)
    if options.samples and options.samples.exists():
        samples.update(json.loads(options.samples.read_text()))
    with contextlib.ExitStack() as cleanup:
        testbed = Testbed(cleanup, options)
        for combination in list_combinations(options) * options.rounds:
            name = " to ".join(combination)
            for workload, rate in testbed.measure_combination(combination, options.workloads):
                print(f"{name}: {workload}: {rate:,.0f} RPC/s", file=sys.stderr)
                samples[workload].setdefault(name, []).append(rate)
            if options.samples:
                options.samples.write_text(json.dumps(samples))
    return 0 if print_table(samples, options) else 1


if __name__ == "__main__":
    sys.exit(main())
