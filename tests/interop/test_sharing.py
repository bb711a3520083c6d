"""Many ulnet processes on one NID, with and without kernel LNet on it, directly and routed."""

import itertools
import re
import signal
from collections.abc import Sequence
from typing import ClassVar

from tests.guest import Process

from .case import InteropCase
from .file_system import PAUSE_REQUESTS, FileSystem, KernelClient, get_file_system_skip_reason
from .lustre import FAST_ROUTER_CHECKS, ROUTE_CHANGES, KernelNode, Lustre
from .selftest import Endpoint, Lst, read_report

PROCESS_COUNT = 32
# In seconds. The processes share one emulated CPU with the kernel.
SHARED_CPU_TIMEOUT = 400
RECONNECT_PATTERN = re.compile(r"reconnect|Connection restored|was lost|evict")


class SharingCase(InteropCase):
    """`server` is on tcp1, and `kernel` routes to it from tcp. Each net has a client kernel."""

    # A kernel router marks its NI on tcp down while no node on that net pings it.
    lnet_parameters = f"{FAST_ROUTER_CHECKS} avoid_asym_router_failure=0"
    expected_errors = ROUTE_CHANGES
    nics = 2

    server: ClassVar[KernelNode]
    clients: ClassVar[dict[str, tuple[KernelNode, str]]]  # by net: the kernel and its NID
    server_nid: ClassVar[str]
    gateway: ClassVar[str]

    @classmethod
    def get_endpoint_version(cls) -> Lustre:
        """Returns the version that `server` and `clients` run."""
        return cls.lustre

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.gateway = cls.kernel.add_net("tcp")
        far_nid = cls.kernel.add_net("tcp1", nic=1)
        cls.kernel.run_lnetctl("set routing 1")
        cls.server, cls.clients = cls.boot_kernel(cls.get_endpoint_version()), {}
        cls.server_nid = cls.server.add_net("tcp1")
        cls.server.run_lnetctl(f"route add --net tcp --gateway {far_nid}")

    def setUp(self) -> None:
        self.wait_until(lambda: self.server.count_routes_up() == 1, "the router has started")
        for node in self.kernel, self.server:
            self.addCleanup(self.assert_no_error_or_reconnect, node)

    def assert_no_error_or_reconnect(self, node: KernelNode) -> None:
        log = node.guest.read_dmesg()
        self.assert_clean_log(node)
        self.assertNotRegex(log, RECONNECT_PATTERN)

    def get_route_flag(self, net: str) -> str:
        return f"--route tcp1={self.gateway}" if net == "tcp" else ""

    def allocate_endpoint(self, net: str) -> Endpoint:
        """Returns a NID on the host, which has no kernel LNet."""
        nid = f"{self.host.add_address().ipv4}@{net}"
        return Endpoint(self.host, nid, self.get_route_flag(net))

    def start_client(self, net: str) -> Endpoint:
        """Sets `client` to the kernel on `net`, which boots on first use, and returns its NID."""
        if net not in self.clients:
            node = self.boot_kernel(self.get_endpoint_version())
            self.clients[net] = node, node.add_net(net)
            if net == "tcp":
                node.run_lnetctl(f"route add --net tcp1 --gateway {self.gateway}")
                self.wait_until(lambda: node.count_routes_up() == 1, "the route is up")
        self.client, nid = self.clients[net]
        self.addCleanup(self.assert_no_error_or_reconnect, self.client)
        return Endpoint(self.client.guest, nid, self.get_route_flag(net))

    def start_command(self, source: Endpoint, arguments: str) -> Process:
        process = source.machine.start(self.make_command(
            f"{arguments} --source {source.nid} {source.flags} --timeout {SHARED_CPU_TIMEOUT}"))
        self.addCleanup(process.kill)
        return process

    def assert_all_succeed(self, processes: Sequence[Process]) -> None:
        results = [process.wait(SHARED_CPU_TIMEOUT + 30) for process in processes]
        self.assertEqual([result for result in results if result.status != 0], [])

    def count_connections_from(self, source: Endpoint) -> int:
        """Counts the connections of `source` at its next hop."""
        next_hop = self.kernel if source.flags else self.server
        address = source.nid.split("@")[0]
        return sum(f"{address}:" in remote.replace("]", "")
                   for _, remote in next_hop.list_connections())


class SharedNid(SharingCase):
    # `serve` is Multi-Rail and a client is not, which a server logs if it repeats discovery.
    expected_errors = (*ROUTE_CHANGES, "Multi-Rail state vanished")

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        for node in cls.kernel, cls.server:
            node.load_module("lnet_selftest")

    def test_beside_kernel_lnet_directly(self) -> None:
        self.assert_kernel_load_is_undisturbed("tcp1")

    def test_beside_kernel_lnet_through_a_router(self) -> None:
        self.assert_kernel_load_is_undisturbed("tcp")

    def test_exits_directly(self) -> None:
        self.assert_exits_disturb_no_other_process("tcp1")

    def test_exits_through_a_router(self) -> None:
        self.assert_exits_disturb_no_other_process("tcp")

    def test_consoles_reach_a_kernel_with_two_nis_on_one_net(self) -> None:
        second_nid = self.kernel.add_net("tcp1", nic=0)
        self.addCleanup(self.kernel.run_lnetctl, "net del --net tcp1 --if eth0")
        source = self.allocate_endpoint("tcp1")
        self.assert_all_succeed([
            source.start_console(self.ulnet_path, f"{kind} --size 64K --to {nid} --seconds 3")
            for kind, nid in [("write", second_nid), ("read", self.server_nid)]])

    def assert_kernel_load_is_undisturbed(self, net: str) -> None:
        source = self.start_client(net)
        self.client.load_module("lnet_selftest")
        # A kernel node has one session at a time, so the consoles test the router and ulnet nodes.
        test_nids = [f"{self.host.add_address().ipv4}@tcp1" for _ in range(2)]
        far_nid = f"{self.kernel.guest.addresses[1].ipv4}@tcp1"
        for nid in test_nids:
            self.start_server(nid, flags=f"--selftest --route tcp={far_nid}")
        test_nids.append(self.gateway if net == "tcp" else far_nid)

        with Lst(self.client, source.nid, self.server_nid) as lst:
            lst.add_tests(source.nid, self.server_nid, "brw write size=64k check=full")
            lst("run batch")
            self.wait_until(lambda: self.count_connections_from(source) >= 3,
                            "the kernel has a connection of each type")
            connections = set(self.client.list_connections())
            self.assert_all_succeed([self.start_command(source, f"ping {self.server_nid}")
                                     for _ in range(PROCESS_COUNT)])
            self.assert_all_succeed([
                source.start_console(self.ulnet_path, f"{kind} --size 64K --concurrency 1 "
                                     f"--check full --to {nid} --seconds 3")
                for kind, nid in zip(["read", "write", "write"], test_nids)])
            self.assertLessEqual(connections, set(self.client.list_connections()))
            self.assertIn("is running", lst("query batch --delay 1"))
            self.assertEqual(lst.read_error_counts(), {})
            lst("stop batch")

    def assert_exits_disturb_no_other_process(self, net: str) -> None:
        for with_serve, signal_number in itertools.product([False, True],
                                                           [signal.SIGKILL, signal.SIGTERM]):
            with self.subTest(with_serve=with_serve, signal=signal_number.name):
                source = self.allocate_endpoint(net)
                processes = []
                if with_serve:
                    processes.append(self.start_server(source.nid, flags=source.flags))
                # The first process answers discovery as PID 12345.
                while len(processes) < 3:
                    processes.append(self.start_waiting_client(source))
                self.assert_load_survives(source, processes, signal_number)

    def start_waiting_client(self, source: Endpoint) -> Process:
        """Starts a query that runs until its timeout, because the server has no MGS."""
        initial_count = self.count_connections_from(source)
        query = self.start_command(source, f"fs check {self.server_nid}:/absent")
        self.wait_until(lambda: self.count_connections_from(source) >= initial_count + 3,
                        "the query has a connection of each type")
        return query

    def assert_load_survives(self, source: Endpoint, processes: list[Process],
                             signal_number: int) -> None:
        """Stops each of `processes` in turn, while a console on the same NID loads the server."""
        def wait_for_progress() -> None:
            initial_length = self.server.read_statistic("recv_length")
            self.wait_until(
                lambda: not console.running
                or self.server.read_statistic("recv_length") > initial_length + (1 << 20),
                "the server receives 1 MiB")
            self.assertTrue(console.running, console.output)

        console = source.start_console(
            self.ulnet_path,
            f"write --size 64K --concurrency 2 --check full --to {self.server_nid} --seconds 300")
        self.addCleanup(console.kill)
        wait_for_progress()
        for process in processes:
            self.assertTrue(process.running, process.output)
            if signal_number == signal.SIGKILL:
                process.kill()
            else:
                process.terminate()
            wait_for_progress()
            self.assertEqual(self.server.discover(source.nid), [source.nid])
            self.assert_all_succeed([self.start_command(source, f"ping {self.server_nid}")])
        console.signal(signal.SIGINT)
        self.assertEqual(read_report(console)["errors"], 0, console.output)


class SharedNidFileSystem(SharingCase):
    """A version without a file system runs only the router, in front of another version's."""

    fs: ClassVar[FileSystem]

    @classmethod
    def get_endpoint_version(cls) -> Lustre:
        return next((version for version in [cls.lustre, *cls.versions]
                     if not get_file_system_skip_reason(version)), cls.lustre)

    @classmethod
    def get_unsupported_reason(cls) -> str | None:
        return get_file_system_skip_reason(cls.get_endpoint_version())

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.fs = cls.enterClassContext(FileSystem(cls.server, cls.server_nid))
        cls.server.read_log_errors()

    def skip_without_own_file_system(self) -> None:
        if reason := get_file_system_skip_reason(self.lustre):
            self.skipTest(reason)

    def test_beside_a_writing_client_directly(self) -> None:
        self.skip_without_own_file_system()
        self.assert_writing_client_is_undisturbed("tcp1")

    def test_beside_a_writing_client_through_a_router(self) -> None:
        self.assert_writing_client_is_undisturbed("tcp")

    def test_killed_processes_directly(self) -> None:
        self.skip_without_own_file_system()
        self.assert_queries_survive_kills("tcp1")

    def test_killed_processes_through_a_router(self) -> None:
        self.assert_queries_survive_kills("tcp")

    def start_queries(self, source: Endpoint, count: int) -> list[Process]:
        return [self.start_command(source, f"fs df {self.fs.source}") for _ in range(count)]

    def assert_writing_client_is_undisturbed(self, net: str) -> None:
        source = self.start_client(net)
        with KernelClient(self.client, self.fs.source) as client:
            client.run_lfs("df")  # blocks until the client has connected to every target
            writer = self.client.guest.start(
                f"until rm /run/stop 2>/dev/null; do dd if=/dev/zero of={client.mount_point}/file "
                "bs=1M count=1 conv=notrunc,fsync || exit; done")
            writer.wait_for("copied")
            connections = set(self.client.list_connections())
            initial_write_count = writer.output.count("copied")

            self.assert_all_succeed(self.start_queries(source, PROCESS_COUNT))

            self.assertGreater(writer.output.count("copied"), initial_write_count)
            self.client.guest.check("touch /run/stop")
            self.assert_all_succeed([writer])
            self.assertLessEqual(connections, set(self.client.list_connections()))
            client.release_locks()

    def assert_queries_survive_kills(self, net: str) -> None:
        source = self.allocate_endpoint(net)
        initial_uuids = self.fs.read_client_uuids()
        with self.fs.inject_fault(PAUSE_REQUESTS, 1500):
            victims = []
            for _ in range(2):  # The first answers discovery as PID 12345.
                known_uuids = self.fs.read_client_uuids()
                victims += self.start_queries(source, 1)
                self.wait_until(lambda: bool(self.fs.read_client_uuids() - known_uuids),
                                "the query has connected to the MGS")
            victim_uuids = self.fs.read_client_uuids() - initial_uuids
            survivors = self.start_queries(source, 4)
            self.wait_until(lambda: self.count_connections_from(source) > 9, "the queries connect")
            for victim in victims:
                victim.kill()
        self.assert_all_succeed(survivors + self.start_queries(source, PROCESS_COUNT))
        self.assertLessEqual(self.fs.read_client_uuids(), initial_uuids | victim_uuids)
        # The kernels log the injected fault, and the replies to the killed processes.
        self.assertNotRegex(self.server.guest.read_dmesg(clear=True), RECONNECT_PATTERN)
        self.kernel.read_log_errors()
