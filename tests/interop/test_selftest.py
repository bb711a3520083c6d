"""Selftest with each console, and each kind of client and server."""

import itertools
import shlex
import signal
from pathlib import Path
from typing import ClassVar

from tests.guest import Process

from .case import InteropCase
from .lustre import KernelNode
from .selftest import Lst, Endpoint, read_report

SIZES = ["4096", "65544", "1048576"]


class SelftestCase(InteropCase):
    """For another net or a routed topology, override `start_kernel` and `allocate_endpoint`."""

    def start_kernel(self, kernel: KernelNode, role: str) -> str:
        """Brings up LNet on the "client" or the "server" side, and returns its NID."""
        return kernel.add_net("tcp")

    def allocate_endpoint(self, role: str) -> Endpoint:
        """`role` is "client", "server" or "console". The console is on the clients' net."""
        return Endpoint(self.host, f"{self.host.add_address().ipv4}@tcp")

    def start_kernel_node(self, role: str, kernel: KernelNode | None = None) -> str:
        kernel = kernel or self.kernel
        nid = self.start_kernel(kernel, role)
        kernel.load_module("lnet_selftest")
        self.addCleanup(kernel.unload_module, "lnet_selftest")
        return nid

    def start_ulnet_node(self, role: str, flags: str = "") -> tuple[str, Process]:
        endpoint = self.allocate_endpoint(role)
        node = endpoint.start_node(self.ulnet_path, flags)
        self.addCleanup(self._stop_server, node)
        return endpoint.nid, node


class Selftest(SelftestCase):
    """Two guests, so that each run covers all four pairs of kernel and ulnet nodes."""

    server_kernel: ClassVar[KernelNode]
    seconds = 0.7  # for each test: enough for every client to finish an RPC

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.server_kernel = cls.boot_kernel()

    def setUp(self) -> None:
        super().setUp()
        self.addCleanup(self._stop_kernel, self.server_kernel)
        self.clients = [self.start_kernel_node("client"), self.start_ulnet_node("client")[0]]
        self.servers = [self.start_kernel_node("server", self.server_kernel),
                        self.start_ulnet_node("server")[0]]

    def test_ulnet_console(self) -> None:
        # A run succeeds only if every RPC of every pair was answered, and passed its check.
        console = self.allocate_endpoint("console")
        sizes = ",".join(SIZES)
        tests = ["ping --concurrency 1,8"]
        for kind in "read", "write":
            tests += [f"{kind} --size {sizes} --check full --concurrency 2",
                      f"{kind} --size 4K,65544 --check simple"]
        for test, clients in itertools.product(tests, ["", "--from " + ",".join(self.clients)]):
            with self.subTest(test=test, clients=clients):
                report = console.run_selftest(
                    self.ulnet_path,
                    f"{test} {clients} --to {','.join(self.servers)} --distribute 1:2 "
                    f"--seconds {self.seconds}")
                self.assertEqual(report["errors"], 0)
                for result in report["results"]:
                    self.assertEqual(len(result["nodes"]), 4 if clients else 3)
                    self.assertGreater(result["rpcs_per_second"], 0)

    def test_kernel_console(self) -> None:
        tests = ["ping"]
        for kind in "read", "write":
            tests += [f"brw {kind} size={size} check=full" for size in SIZES]
            tests += [f"brw {kind} size=65544 check=simple"]
        with Lst(self.kernel, *self.clients, *self.servers) as lst:
            for client, server in itertools.product(self.clients, self.servers):
                lst.add_tests(client, server, *(f"--loop 3 --concurrency 2 {t}" for t in tests))
            lst("run batch")
            lst.wait_until_stopped()
            self.assertEqual(lst.read_error_counts(), {})
        # The server kernel has no other traffic: 6 MiB for each of two clients, in each direction.
        for length in "send_length", "recv_length":
            self.assertGreater(self.server_kernel.read_statistic(length), 12 << 20)


class SelftestSessions(SelftestCase):
    def test_lst_reads_rates_and_stops_batch_on_ulnet(self) -> None:
        kernel, (ulnet, node) = self.start_kernel_node("server"), self.start_ulnet_node("client")
        with Lst(self.kernel, ulnet, kernel) as lst:
            self.assertRegex(lst.ping(ulnet), r": Active \[session: interop")
            lst.add_tests(ulnet, kernel, "--concurrency 4 brw write size=64k")
            lst("run batch")
            self.assertIn("is running", lst("query batch --delay 1"))
            received, sent, _, mib_sent = lst.read_rates(ulnet)
            # Each write is two messages each way.
            self.assertGreater(sent, 0)
            self.assertAlmostEqual(received / sent, 1, delta=0.2)
            self.assertAlmostEqual(mib_sent / (sent / 2 / 16), 1, delta=0.2)
            self.assertIn("Batch is stopped", lst("stop batch"))
            self.assertEqual(lst.read_error_counts(), {})
        node.wait_for('"interop" ended')

    def test_lst_without_features(self) -> None:
        kernel, (ulnet, _) = self.start_kernel_node("client"), self.start_ulnet_node("server")
        with Lst(self.kernel, kernel, ulnet, features=0) as lst:
            for node_pair in itertools.permutations([kernel, ulnet]):
                lst.add_tests(*node_pair, "--loop 2 brw read size=64k check=full",
                              "--loop 2 brw write size=64k check=full")
            lst("run batch")
            lst.wait_until_stopped()
            self.assertEqual(lst.read_error_counts(), {})
        self.assertGreater(self.kernel.read_statistic("recv_length"), 4 << 16)

    def test_a_session_times_out_without_its_console(self) -> None:
        self.start_kernel_node("client")
        # The kernel's keepalive comes every 8 s at best, which is too late for this node.
        ulnet, node = self.start_ulnet_node("server", "--selftest-timeout 1")
        with Lst(self.kernel, ulnet) as lst:
            node.wait_for('"interop" timed out')
            self.assertIn(": Unknown", lst.ping(ulnet))

    def test_sigint_ends_the_session_on_a_kernel_node(self) -> None:
        kernel, endpoint = self.start_kernel_node("server"), self.allocate_endpoint("console")
        console = endpoint.start_console(self.ulnet_path, f"write --to {kernel} --seconds 100")
        self.wait_until(lambda: self.kernel.read_statistic("recv_length") > 4 << 20,
                        "the test is running")
        second_console = self.allocate_endpoint("console").start_console(
            self.ulnet_path, f"ping --to {kernel}")
        self.assertIn('busy with session "ulnet"',
                      read_report(second_console)["nodes"][1]["problem"])
        self.kernel.read_log_errors()  # The kernel logs the rejected session.
        console.signal(signal.SIGINT)
        self.assertEqual(read_report(console)["errors"], 0)
        endpoint.run_selftest(self.ulnet_path, f"ping --to {kernel} --seconds 0.5")

    def test_only_the_session_of_a_dead_console_is_replaced(self) -> None:
        kernel, endpoint = self.start_kernel_node("server"), self.allocate_endpoint("console")
        ulnet, _ = self.start_ulnet_node("client")
        for nodes, flag in [(f"--to {kernel}", ""), (f"--from {kernel} --to {ulnet}", ""),
                            (f"--from {kernel} --to {ulnet}", "--force")]:
            with self.subTest(nodes=nodes, flag=flag):
                initial_count = self.kernel.read_statistic("recv_count")
                console = endpoint.start_console(
                    self.ulnet_path, f"write --size 64K {nodes} --seconds 100")
                self.wait_until(
                    lambda: self.kernel.read_statistic("recv_count") > initial_count + 100,
                    "the test is running")
                console.signal(signal.SIGSTOP)
                second_console = endpoint.start_console(self.ulnet_path, f"ping {nodes}")
                self.assertIn("busy with session", second_console.wait().output)
                console.kill()
                endpoint.run_selftest(self.ulnet_path, f"ping {nodes} {flag} --seconds 0.5")
        with Lst(self.kernel, kernel):
            console = endpoint.start_console(self.ulnet_path, f"ping --to {kernel}")
            self.assertIn("busy with session", console.wait().output)
        # The kernel logs the rejected sessions, and the transfers that the kill interrupted.
        self.assertNotRegex("".join(self.kernel.read_log_errors()), "LBUG|Call Trace")

    def test_force_replaces_a_running_lst_session(self) -> None:
        kernel, (ulnet, _) = self.start_kernel_node("client"), self.start_ulnet_node("server")
        endpoint = self.allocate_endpoint("console")
        with Lst(self.kernel, kernel, ulnet) as lst:
            lst.add_tests(kernel, ulnet, "--concurrency 4 brw write size=64k")
            lst("run batch")
            self.assertIn("is running", lst("query batch --delay 1"))
            endpoint.run_selftest(
                self.ulnet_path, f"ping --from {kernel} --to {ulnet} --force --seconds 0.5")
        self.assertNotRegex("".join(self.kernel.read_log_errors()), "LBUG|Call Trace")

    def test_a_kernel_client_reaches_a_server_named_by_its_second_nid(self) -> None:
        kernel, second_nid = self.start_kernel_node("client"), self.allocate_endpoint("server").nid
        self.start_ulnet_node("server", f"--nid {second_nid}")
        self.allocate_endpoint("console").run_selftest(
            self.ulnet_path, f"read --from {kernel} --to {second_nid} --size 4K --seconds 0.5")

    def test_kernel_binds_the_port_immediately_after_ulnet_exits(self) -> None:
        endpoint = Endpoint(self.kernel.guest, f"{self.kernel.guest.address.ipv4}@tcp")
        console = self.allocate_endpoint("console")
        node = endpoint.start_node(self.ulnet_path)
        client, _ = self.start_ulnet_node("client")
        console.run_selftest(
            self.ulnet_path, f"ping --from {client} --to {endpoint.nid} --seconds 0.5")
        node.terminate()  # The node closes first, so its connections enter TIME_WAIT.
        self.assertEqual(self.start_kernel_node("server"), endpoint.nid)
        console.run_selftest(self.ulnet_path, f"ping --to {endpoint.nid} --seconds 0.5")

    def test_a_corrupted_byte_fails_the_check(self) -> None:
        kernel = self.start_kernel_node("client")
        proxy = shlex.quote(str(Path(__file__).with_name("corrupting_proxy.py")))
        for kind in "write", "read":  # ulnet verifies writes, and the kernel verifies reads
            with self.subTest(kind):
                ulnet, _ = self.start_ulnet_node("server", "--port 1988")
                self.host.start(f"python3 {proxy} {ulnet.split('@')[0]} 988 1988").wait_for("ready")
                with Lst(self.kernel, kernel, ulnet) as lst:
                    lst.add_tests(kernel, ulnet, f"--loop 5 brw {kind} size=64k check=full")
                    lst("run batch")
                    lst.wait_until_stopped()
                    self.assertEqual(lst.read_error_counts(), {kernel: 1})
                kernel_log = "\n".join(self.kernel.read_log_errors())
                self.assertEqual("Bad data in page" in kernel_log, kind == "read", kernel_log)


class SelftestMatrix(SelftestCase):
    nics = 2

    def setUp(self) -> None:
        super().setUp()
        self.kernel_nids = [self.start_kernel_node("server"), self.kernel.add_net("tcp", nic=1)]
        second_nid = self.allocate_endpoint("client").nid
        self.ulnet_nids = [self.start_ulnet_node("client", f"--nid {second_nid}")[0], second_nid]

    def run_matrices(self, flags: str, status: int, expected_suspects: list[str]) -> None:
        for clients, servers in itertools.permutations([self.kernel_nids, self.ulnet_nids]):
            with self.subTest(clients=clients):
                console = self.allocate_endpoint("console").start_console(
                    self.ulnet_path, f"write --matrix --size 64K --seconds 1 {flags} "
                    f"--from {','.join(clients)} --to {','.join(servers)}")
                self.assertEqual(console.wait().status, status, console.output)
                suspects = [suspect["nid"] for suspect in read_report(console)["suspects"]]
                self.assertEqual(suspects, expected_suspects, console.output)

    def test_healthy_rails_pass(self) -> None:
        self.run_matrices("--slow 0", 0, [])

    def test_the_slow_rail_of_a_kernel_is_the_suspect(self) -> None:
        guest = self.kernel.guest
        for machine, device in (guest, "eth1"), (self.host, guest.get_tap_name(1)):
            machine.check(f"tc qdisc add dev {device} root tbf rate 4mbit burst 16k latency 500ms")
            self.addCleanup(machine.check, f"tc qdisc delete dev {device} root")
        self.run_matrices("--slow 30", 1, [self.kernel_nids[1]])
