"""Kernels routed by ulnet, ulnet routed by a kernel, and Multi-Rail between the two."""

import re
import signal
from typing import ClassVar

from tests.guest import Guest, Machine, Process

from .case import InteropCase
from .file_system import FileSystem, KernelClient, get_file_system_skip_reason
from .lustre import FAST_ROUTER_CHECKS, ROUTE_CHANGES, ROUTER_CHECK_SECONDS, KernelNode
from .selftest import Endpoint, read_report

ROUTER_FLAGS = f"--routing --peers-check-interval {ROUTER_CHECK_SECONDS}"


class TwoKernels(InteropCase):
    """`kernel` is on the client net, and `server_kernel` is behind a router."""

    lnet_parameters = FAST_ROUTER_CHECKS
    expected_errors = ROUTE_CHANGES
    server_kernel: ClassVar[KernelNode]

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.server_kernel = cls.boot_kernel()

    def start_router(self, machine: Machine, near_nid: str, far_nid: str) -> Process:
        return self.start_server(near_nid, far_nid, flags=ROUTER_FLAGS, machine=machine)

    def add_routes(self, kernel: KernelNode, net: str, gateways: list[str]) -> None:
        for gateway in gateways:
            kernel.run_lnetctl(f"route add --net {net} --gateway {gateway}")
        self.wait_until(lambda: kernel.count_routes_up() == len(gateways), "the routes are up")

    def start_selftest(self, kernel: KernelNode) -> None:
        kernel.load_module("lnet_selftest")
        self.addCleanup(kernel.unload_module, "lnet_selftest")


class UlnetRouters(TwoKernels):
    # Lustre 2.15 logs each refused recovery ping to a gateway that has stopped.
    expected_errors = (*ROUTE_CHANGES, "recovery failed with -111")

    def test_rolling_restart_under_load(self) -> None:
        self.assert_rolling_restart_loses_nothing(discovery=True)

    def test_rolling_restart_with_discovery_off(self) -> None:
        self.assert_rolling_restart_loses_nothing(discovery=False)

    def test_a_silent_net_is_reported_down_until_it_has_traffic(self) -> None:
        self.addCleanup(self._stop_kernel, self.server_kernel)
        self.kernel.add_net("tcp")
        self.server_kernel.add_net("tcp1")
        near_nid, far_nid = (f"{self.host.add_address().ipv4}@{net}" for net in ("tcp", "tcp1"))
        self.start_router(self.host, near_nid, far_nid)
        self.add_routes(self.kernel, "tcp1", [near_nid])
        self.wait_until(lambda: self.kernel.count_routes_up() == 0, "the route is down", 90)
        self.add_routes(self.server_kernel, "tcp", [far_nid])
        self.wait_until(lambda: self.kernel.count_routes_up() == 1, "the route is up")

    def assert_rolling_restart_loses_nothing(self, discovery: bool) -> None:
        self.addCleanup(self._stop_kernel, self.server_kernel)
        client, server = self.kernel.add_net("tcp"), self.server_kernel.add_net("tcp1")
        if not discovery:
            for kernel in self.kernel, self.server_kernel:
                kernel.run_lnetctl("set discovery 0")
                self.addCleanup(kernel.run_lnetctl, "set discovery 1")
        router_nids = [(f"{self.host.add_address().ipv4}@tcp",
                        f"{self.host.add_address().ipv4}@tcp1")
                       for _ in range(2)]
        routers = [self.start_router(self.host, *nids) for nids in router_nids]
        self.add_routes(self.kernel, "tcp1", [near_nid for near_nid, _ in router_nids])
        self.add_routes(self.server_kernel, "tcp", [far_nid for _, far_nid in router_nids])
        for kernel in self.kernel, self.server_kernel:
            self.start_selftest(kernel)

        console = Endpoint(self.host, f"{self.host.add_address().ipv4}@tcp",
                           " ".join(f"--route tcp1={nid}" for nid, _ in router_nids))
        load = console.start_console(
            self.ulnet_path,
            f"write --size 64K --check full --from {client} --to {server} --seconds 300")
        for router, nids in zip(routers, router_nids):
            initial_count = self.server_kernel.read_statistic("recv_count")
            self.wait_until(
                lambda: self.server_kernel.read_statistic("recv_count") > initial_count + 300,
                "the routers are under load")
            output = router.terminate().output
            self.assertRegex(output, r"drained; \d{3,} messages were forwarded and 0 dropped")
            self.start_router(self.host, *nids).wait_for("the next router may be restarted")
            self.assertEqual(
                [self.kernel.count_routes_up(), self.server_kernel.count_routes_up()], [2, 2])
        self.assertTrue(load.running, "the load ended before the restarts did")
        load.signal(signal.SIGINT)
        self.assertEqual(read_report(load)["errors"], 0)
        # A kernel resends a message that failed, which would hide the failure from the console.
        for kernel in self.kernel, self.server_kernel:
            self.assertEqual(kernel.read_statistic("resend_count"), 0)


class FileSystemBehindUlnet(TwoKernels):
    @classmethod
    def get_unsupported_reason(cls) -> str | None:
        return get_file_system_skip_reason(cls.lustre)

    def setUp(self) -> None:
        """Skips the LNet cleanup, because the file system's modules hold references to LNet."""

    def test_a_tcp_client_mounts_servers_on_o2ib(self) -> None:
        router_guest = self.enterContext(Guest(self.network, nics=2))
        router_guest.add_rdma_device(1)
        self.server_kernel.guest.add_rdma_device()
        self.server_kernel.load_module("ko2iblnd")
        near_nid = f"{router_guest.addresses[0].ipv4}@tcp"
        far_nid = f"{router_guest.addresses[1].ipv4}@o2ib"
        router = self.start_router(router_guest, near_nid, far_nid)
        self.kernel.add_net("tcp")
        server = self.server_kernel.add_net("o2ib")
        self.add_routes(self.kernel, "o2ib", [near_nid])
        self.add_routes(self.server_kernel, "tcp", [far_nid])

        run = self.kernel.guest.check
        with FileSystem(self.server_kernel, server) as file_system:
            with KernelClient(self.kernel, file_system.source) as client:
                path = f"{client.mount_point}/file"
                checksum = run(f"head -c 100M /dev/urandom | tee {path} | md5sum && sync {path}",
                               600)
                client.release_locks()
            with KernelClient(self.kernel, file_system.source) as client:
                self.assertEqual(run(f"md5sum <{client.mount_point}/file", 600), checksum)
        for kernel in self.kernel, self.server_kernel:
            self.assert_clean_log(kernel)
        self.assertRegex(router.terminate().output, r"\d{3,} messages were forwarded and 0 dropped")


class KernelWithTwoNics(InteropCase):
    lnet_parameters = FAST_ROUTER_CHECKS
    expected_errors = ROUTE_CHANGES
    nics = 2

    def test_kernel_routes_between_ulnet_and_another_kernel(self) -> None:
        server_guest = self.enterContext(Guest(self.network))
        server_kernel = KernelNode(server_guest, self.lustre, FAST_ROUTER_CHECKS)
        near_nid, far_nid = self.kernel.add_net("tcp"), self.kernel.add_net("tcp1", nic=1)
        self.kernel.run_lnetctl("set routing 1")
        server = server_kernel.add_net("tcp1")
        server_kernel.run_lnetctl(f"route add --net tcp --gateway {far_nid}")
        server_kernel.load_module("lnet_selftest")
        # A kernel router reports an NI as down until it has received a message on it.
        self.wait_until(
            lambda: bool(self.ping_from_host(near_nid)) and server_kernel.count_routes_up() == 1,
            "the router has started")

        route = f"--route tcp1={near_nid}"
        self.assertEqual(self.ping_from_host(server, route)["primary nid"], server)
        self.run_doctor(f"--timeout 60 {route} {server}")
        console = Endpoint(self.host, f"{self.host.add_address().ipv4}@tcp", route)
        for kind in "read", "write":
            report = console.run_selftest(
                self.ulnet_path, f"{kind} --size 4K,1M --check full --to {server} --seconds 1")
            self.assertEqual(report["errors"], 0)
        self.assertGreater(self.kernel.read_statistic("route_count"), 20)
        self.assert_clean_log(server_kernel)

    def test_kernel_uses_both_rails_of_a_ulnet_node(self) -> None:
        kernel = self.kernel.add_net("tcp")
        self.kernel.add_net("tcp1", nic=1)
        rails = [f"{self.host.add_address().ipv4}@{net}" for net in ("tcp", "tcp1")]
        node = Endpoint(self.host, rails[0], f"--nid {rails[1]}").start_node(self.ulnet_path)
        self.addCleanup(self._stop_server, node)
        self.kernel.load_module("lnet_selftest")
        self.addCleanup(self.kernel.unload_module, "lnet_selftest")

        console = Endpoint(self.host, f"{self.host.add_address().ipv4}@tcp")
        report = console.run_selftest(
            self.ulnet_path,
            f"write --size 64K --check full --from {kernel} --to {rails[0]} --seconds 3")
        self.assertEqual(report["errors"], 0)
        self.assertCountEqual(self.kernel.get_peer_nids(rails[0]), rails)
        statistics = self.kernel.run_lnetctl(f"peer show -v --nid {rails[0]}")
        for counter in "send_count", "recv_count":
            counts = [int(count) for count in re.findall(rf"{counter}: (\d+)", statistics)]
            self.assertEqual(len(counts), 2, statistics)
            self.assertGreater(min(counts), sum(counts) / 5, statistics)

    def test_ulnet_router_keeps_the_destination_nid_of_a_healthy_rail(self) -> None:
        kernel_nids = [self.kernel.add_net("tcp1", nic=nic) for nic in (0, 1)]
        near_nid, far_nid = (f"{self.host.add_address().ipv4}@{net}" for net in ("tcp", "tcp1"))
        self.start_server(near_nid, far_nid, flags=ROUTER_FLAGS)
        self.kernel.run_lnetctl(f"route add --net tcp --gateway {far_nid}")
        self.wait_until(lambda: self.kernel.count_routes_up() == 1, "the route is up")
        self.kernel.load_module("lnet_selftest")
        self.addCleanup(self.kernel.unload_module, "lnet_selftest")

        # With two NIDs the client is Multi-Rail to the router. It knows one NID of the kernel.
        route = f"--route tcp1={near_nid}"
        client, second_nid, console = (f"{self.host.add_address().ipv4}@tcp" for _ in range(3))
        self.start_server(client, second_nid, flags=f"--selftest {route} --peer {kernel_nids[0]}")
        report = Endpoint(self.host, console, route).run_selftest(
            self.ulnet_path, f"ping --from {client} --to {kernel_nids[0]} --seconds 3")
        self.assertEqual(report["errors"], 0)
        statistics = self.kernel.run_lnetctl("net show -v --net tcp1")
        first_count, second_count = map(int, re.findall(r"recv_count: (\d+)", statistics))
        self.assertLess(second_count, first_count / 10, statistics)
