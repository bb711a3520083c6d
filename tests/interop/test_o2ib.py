"""Ping and selftest over Soft-RoCE: the kernel in one guest, and ulnet in another."""

import itertools
from typing import ClassVar

from tests.guest import CommandError, Guest, Process

from .lustre import KernelNode
from .selftest import Lst, Endpoint
from .test_selftest import SelftestCase


class O2ib(SelftestCase):
    guest: ClassVar[Guest]

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.kernel.guest.add_rdma_device()
        cls.kernel.load_module("ko2iblnd")
        cls.guest = cls.enterClassContext(Guest(cls.network, nics=2))
        for nic in 0, 1:
            cls.guest.add_rdma_device(nic)

    def setUp(self) -> None:
        super().setUp()
        self.net_options = ""

    def start_kernel(self, kernel: KernelNode, role: str) -> str:
        return kernel.add_net("o2ib", options=self.net_options)

    def allocate_endpoint(self, role: str) -> Endpoint:
        address = self.network.new_address().ipv4
        self.guest.check(f"ip address add {address}/32 dev eth0")
        return Endpoint(self.guest, f"{address}@o2ib")

    def start_node_at(self, endpoint: Endpoint) -> Process:
        node = endpoint.start_node(self.ulnet_path)
        self.addCleanup(self._stop_server, node)
        return node

    def assert_ulnet_reaches(self, nid: str, source: Endpoint, flags: str = "") -> None:
        output = self.guest.check(
            self.make_command(f"ping --timeout 20 --source {source.nid} {flags} {nid}"))
        self.assertIn(f"primary nid: {nid}", output)

    def assert_kernel_reaches(self, nid: str) -> None:
        try:
            nids = self.kernel.ping(nid)
        except CommandError:
            # Lustre 2.15 expires a peer's first message if its timeout scan runs during connect.
            expired = f"Timed out tx for {nid}" in self.kernel.guest.read_dmesg()
            if self.lustre.version >= (2, 16) or not expired:
                raise
            nids = self.kernel.ping(nid)
        self.assertEqual(nids, [nid])

    def run_bidirectional_selftest(self, console: Endpoint, kernel: str, ulnet: str,
                                   sizes: str) -> None:
        for (client, server), test in itertools.product(
                itertools.permutations([kernel, ulnet]),
                ["ping --concurrency 64", f"read --size {sizes} --check full --concurrency 4",
                 f"write --size {sizes} --check full --concurrency 4"]):
            with self.subTest(client=client, test=test):
                report = console.run_selftest(
                    self.ulnet_path, f"{test} --from {client} --to {server} --seconds 2")
                self.assertEqual(report["errors"], 0)
                for result in report.get("results", [report]):
                    self.assertGreater(result["rpcs_per_second"], 0)

    def test_ping_and_discovery(self) -> None:
        kernel = self.start_kernel(self.kernel, "server")
        ulnet, _ = self.start_ulnet_node("server")
        self.assert_kernel_reaches(ulnet)
        self.assertEqual(self.kernel.discover(ulnet), [ulnet])
        source = self.allocate_endpoint("client")
        for _ in range(2):
            self.assert_ulnet_reaches(kernel, source)

    def test_selftest(self) -> None:
        kernel, (ulnet, _) = self.start_kernel_node("server"), self.start_ulnet_node("client")
        self.run_bidirectional_selftest(self.allocate_endpoint("console"), kernel, ulnet,
                                        "3976,3984,65544,1M")

    def test_selftest_with_32_credits_and_4_connections(self) -> None:
        self.net_options = "--peer-credits 32 --conns-per-peer 4"
        kernel = self.start_kernel_node("server")
        ulnet, _ = self.start_ulnet_node("client", "--o2ib-queue-depth 32")
        self.assert_kernel_reaches(ulnet)
        self.run_bidirectional_selftest(self.allocate_endpoint("console"), kernel, ulnet, "4K,256K")

    def test_kernel_console(self) -> None:
        kernel, (ulnet, _) = self.start_kernel_node("client"), self.start_ulnet_node("server")
        with Lst(self.kernel, kernel, ulnet) as lst:
            for node_pair in itertools.permutations([kernel, ulnet]):
                lst.add_tests(*node_pair, "--loop 3 ping", "--loop 2 brw read size=1M check=full",
                              "--loop 2 brw write size=1M check=full")
            lst("run batch")
            lst.wait_until_stopped()
            self.assertEqual(lst.read_error_counts(), {})
        self.assertGreater(self.kernel.read_statistic("recv_length"), 4 << 20)

    def test_either_side_restarts(self) -> None:
        self.start_kernel(self.kernel, "server")
        kernel = f"{self.kernel.guest.address.ipv4}@o2ib"
        endpoint, console = self.allocate_endpoint("server"), self.allocate_endpoint("console")
        for stop_process in Process.terminate, Process.kill:
            node = self.start_node_at(endpoint)
            self.assert_kernel_reaches(endpoint.nid)
            stop_process(node)
        self.start_node_at(endpoint)
        self.assert_kernel_reaches(endpoint.nid)
        self.kernel.restart()
        self.kernel.load_module("lnet_selftest")
        self.addCleanup(self.kernel.unload_module, "lnet_selftest")
        self.run_bidirectional_selftest(console, kernel, endpoint.nid, "64K")

    def test_excess_queue_depth_is_negotiated_down(self) -> None:
        kernel = self.start_kernel(self.kernel, "server")
        self.assert_ulnet_reaches(kernel, self.allocate_endpoint("client"), "--o2ib-queue-depth 64")
        (error_line,) = self.kernel.read_log_errors()
        self.assertIn("queue depth too large", error_line)

    def test_ping_reports_wrong_net(self) -> None:
        kernel, source = self.start_kernel(self.kernel, "server"), self.allocate_endpoint("client")
        _, output = self.guest.run(self.make_command(f"ping --source {source.nid}7 {kernel}7"))
        self.assertIn("wrong NID or net", output)
        self.assertIn("bad dst nid", "".join(self.kernel.read_log_errors()))

    def test_doctor_succeeds(self) -> None:
        kernel, source = self.start_kernel(self.kernel, "server"), self.allocate_endpoint("client")
        self.run_doctor(f"--timeout 60 --source {source.nid} {kernel}", machine=self.guest)

    def test_ulnet_rejects_the_nid_of_kernel_lnet(self) -> None:
        kernel = self.start_kernel(self.kernel, "client")
        ulnet, _ = self.start_ulnet_node("server")
        self.assert_kernel_reaches(ulnet)
        hide_debugfs = """unshare --mount sh -c 'umount -n /sys/kernel/debug && "$@"' -"""
        for prefix, flags in itertools.product(["", hide_debugfs], ["", f"--source {kernel}"]):
            with self.subTest(prefix=prefix, flags=flags):
                status, output = self.kernel.guest.run(
                    f"{prefix} " + self.make_command(f"ping {flags} {ulnet}"))
                self.assertGreater(status, 0, output)
                self.assertRegex(output, "kernel LNet|ko2iblnd")
        self.assert_kernel_reaches(ulnet)

    def test_traffic_resumes_after_the_kernel_withholds_credits(self) -> None:
        # A delayed message returns no credit, so ulnet spends its last credit on a probe.
        kernel = self.start_kernel_node("server")
        self.kernel.run_tool("lctl net_delay_add -s '*@o2ib' -d '*@o2ib' -r 1 -l 1 -m PUT")
        self.addCleanup(self.kernel.run_tool, "lctl net_delay_del -a")
        report = self.allocate_endpoint("console").run_selftest(
            self.ulnet_path, f"ping --to {kernel} --concurrency 32 --seconds 5")
        self.assertEqual(report["errors"], 0)
        self.assertGreater(report["rpcs_per_second"], 0)

    def test_ulnet_recovers_on_another_device(self) -> None:
        self.start_kernel(self.kernel, "server")
        endpoint = self.allocate_endpoint("server")
        node, address = self.start_node_at(endpoint), endpoint.nid.split("@")[0]
        self.assert_kernel_reaches(endpoint.nid)
        self.guest.check(f"ip address delete {address}/32 dev eth0")
        node.wait_for("is down")
        # Lustre 2.15 panics if the hardware address changes on a connection that it initiated.
        self.kernel.restart()
        table = 1000 + self.guest.addresses[1].number
        self.guest.check(f"ip rule add from {address} table {table} && "
                         f"ip address add {address}/32 dev eth1")
        node.wait_for("is up")
        self.kernel.guest.check("ip neighbour flush all")
        self.assert_kernel_reaches(endpoint.nid)

    def test_kernel_drops_short_reply_to_rdma_get(self) -> None:
        program = self.ulnet_path.with_name("test-rdma")
        if not program.exists():
            self.skipTest(f"{program} is not built: run `./dev test`")
        kernel = self.start_kernel(self.kernel, "server")
        output = self.guest.check(
            f"ULNET_TEST_KERNEL={kernel} {program} --gtest_filter='KernelPeer.*'")
        self.assertIn("[  PASSED  ] 1 test", output)
