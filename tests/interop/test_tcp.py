"""Ping and discovery over tcp, in both directions."""

import re
import signal
import time

from tests.guest import BRIDGE, CommandError, Process

from .case import InteropCase

UNPRIVILEGED = "setpriv --bounding-set=-all --inh-caps=-all"


class Tcp(InteropCase):
    ipv6 = False

    def start_kernel(self, options: str = "") -> str:
        return self.kernel.add_net("tcp", ipv6=self.ipv6, options=options)

    def allocate_nid(self) -> str:
        address = self.host.add_address()
        return f"{address.ipv6 if self.ipv6 else address.ipv4}@tcp"

    def assert_kernel_reaches(self, nid: str) -> None:
        self.assertEqual(self.kernel.ping(nid), [nid])
        self.assertEqual(self.kernel.discover(nid), [nid])

    def assert_kernel_reaches_client(self, nid: str) -> None:
        """Pings the only client process on `nid`, by its PID."""
        connections = self.kernel.run_tool("lctl --net tcp conn_list")
        (pid,) = set(re.findall(r"\bU\d+(?=-)", connections))  # The list omits IPv6 addresses.
        with self.subTest("the kernel pings the client"):
            try:
                self.assertEqual(self.kernel.ping(f"{pid}-{nid}"), [nid])
            except CommandError as error:
                if "Unable to parse nidlist" not in str(error):
                    raise
                self.skipTest("this version's lnetctl cannot address a PID")

    def assert_ulnet_reaches(self, nid: str, options: str = "") -> None:
        report = self.ping_from_host(nid, options)
        self.assertEqual(report["primary nid"], nid)
        self.assertEqual([entry["nid"] for entry in report["peer ni"]], [nid])
        self.assertIs(report["Multi-Rail"], True)
        self.assertGreater(report["round_trip_us"], 0)

    def wait_for_disconnection(self) -> None:
        self.wait_until(lambda: not self.kernel.list_connections(), "the kernel disconnects")

    def test_kernel_pings_ulnet(self) -> None:
        self.start_kernel()
        nid = self.allocate_nid()
        self.start_server(nid)
        self.assertEqual(self.kernel.ping(nid), [nid])

    def test_kernel_discovers_every_nid_of_ulnet(self) -> None:
        self.start_kernel()
        nids = [self.allocate_nid(), self.allocate_nid()]
        self.start_server(*nids)
        self.assertCountEqual(self.kernel.discover(nids[0]), nids)
        self.assertCountEqual(self.kernel.get_peer_nids(nids[1]), nids)

    def test_ulnet_pings_kernel(self) -> None:
        self.assert_ulnet_reaches(self.start_kernel())

    def test_ulnet_pings_kernel_repeatedly_from_one_nid(self) -> None:
        # To the kernel, each run is the same peer after a restart.
        kernel_nid, source = self.start_kernel(), self.allocate_nid()
        for _ in range(3):
            self.assert_ulnet_reaches(kernel_nid, f"--source {source}")

    def test_ulnet_restarts(self) -> None:
        self.start_kernel()
        nid = self.allocate_nid()
        for _ in range(2):
            server = self.start_server(nid)
            self.assert_kernel_reaches(nid)
            server.terminate()
            self.wait_for_disconnection()

    def test_ulnet_restarts_after_being_killed(self) -> None:
        self.start_kernel()
        nid = self.allocate_nid()
        server = self.start_server(nid)
        self.assert_kernel_reaches(nid)
        server.kill()
        self.wait_for_disconnection()
        self.start_server(nid)
        self.assert_kernel_reaches(nid)

    def test_ulnet_restarts_with_stale_kernel_connections(self) -> None:
        # The new process sends its HELLO while the kernel still has the old connections open.
        kernel_nid, source = self.start_kernel(), self.allocate_nid()
        ping = self.start_long_running_ping(source, kernel_nid)
        old_connections = self.kernel.list_connections()
        address = kernel_nid.removesuffix("@tcp")
        self.host.check(f"ip route add blackhole {address}")
        ping.kill()
        self.assertEqual(self.kernel.list_connections(), old_connections)
        self.host.check(f"ip route delete blackhole {address}")
        self.assert_ulnet_reaches(kernel_nid, f"--source {source}")
        self.wait_for_disconnection()

    def test_kernel_restarts(self) -> None:
        kernel_nid, nid, source = self.start_kernel(), self.allocate_nid(), self.allocate_nid()
        self.start_server(nid)
        self.assert_kernel_reaches(nid)
        self.assert_ulnet_reaches(kernel_nid, f"--source {source}")
        self.kernel.restart()
        self.assert_kernel_reaches(nid)
        self.assert_ulnet_reaches(kernel_nid, f"--source {source}")

    def test_four_connections_per_peer(self) -> None:
        kernel_nid, nid = self.start_kernel("--conns-per-peer 4"), self.allocate_nid()
        self.start_server(nid)
        self.assert_kernel_reaches(nid)
        # One for control, and four for bulk in each direction.
        self.wait_until(lambda: len(self.kernel.list_connections()) == 9,
                        "the kernel has nine connections")
        connections = self.kernel.list_connections()
        for _ in range(8):
            self.assertEqual(self.kernel.ping(nid), [nid])
        self.assertEqual(self.kernel.list_connections(), connections)
        self.assert_ulnet_reaches(kernel_nid, f"--source {self.allocate_nid()}")

    def start_long_running_ping(self, source: str, kernel_nid: str) -> Process:
        # The ping keeps running because its second target is stopped and never sends a HELLO.
        unresponsive_nid = self.allocate_nid()
        server = self.start_server(unresponsive_nid)
        server.signal(signal.SIGSTOP)
        self.addCleanup(server.signal, signal.SIGCONT)
        ping = self.host.start(self.make_command(
            f"ping --timeout 100 --source {source} {kernel_nid} {unresponsive_nid}"))
        self.wait_until(lambda: len(self.kernel.list_connections()) == 3,
                        "the kernel has a connection of each type")
        return ping

    def test_long_running_ping_opens_bulk_connections(self) -> None:
        kernel_nid, source = self.start_kernel(), self.allocate_nid()
        ping = self.start_long_running_ping(source, kernel_nid)
        connections = self.kernel.list_connections()
        # `ulnet ping` does not listen, so the kernel can reach it only over these connections.
        self.assert_kernel_reaches_client(source)
        self.assertEqual(self.kernel.list_connections(), connections)
        self.assertIn(f"primary nid: {kernel_nid}", ping.terminate().output)
        self.wait_for_disconnection()

    def test_keepalives_preserve_idle_connections(self) -> None:
        kernel_nid, source = self.start_kernel(), self.allocate_nid()
        self.start_long_running_ping(source, kernel_nid)
        connections = self.kernel.list_connections()

        def read_bytes_received() -> int:
            sockets = self.kernel.guest.check("ss -Htni state established")
            return sum(map(int, re.findall(r"bytes_received:(\d+)", sockets)))

        time.sleep(20)  # the first keepalive is due after 30 s
        initial_bytes = read_bytes_received()
        self.wait_until(lambda: read_bytes_received() == initial_bytes + 24,
                        "ulnet sends a keepalive")
        self.assert_kernel_reaches_client(source)
        self.assertEqual(self.kernel.list_connections(), connections)

    def test_unprivileged_ping_reports_refused_source_port(self) -> None:
        status, output = self.host.run(
            f"{UNPRIVILEGED} " + self.make_command(f"ping --timeout 10 {self.start_kernel()}"))
        self.assertEqual(status, 1, output)
        self.assertIn("source port refused", output)
        (error_line,) = self.kernel.read_log_errors()
        self.assertIn("insecure port", error_line)

    def test_ping_reports_wrong_net(self) -> None:
        status, output = self.host.run(
            self.make_command(f"ping --timeout 10 {self.start_kernel()}7"))
        self.assertEqual(status, 1, output)
        self.assertIn("wrong NID or net", output)
        self.assertIn("No matching NI", "".join(self.kernel.read_log_errors()))

    def test_commands_share_the_nid_of_kernel_lnet_and_serve_rejects_it(self) -> None:
        kernel_nid, other_nid = self.start_kernel("--conns-per-peer 1"), self.allocate_nid()
        self.start_server(other_nid)
        self.assert_kernel_reaches(other_nid)
        self.wait_until(lambda: len(self.kernel.list_connections()) == 3,
                        "the kernel has a connection of each type")
        connections = self.kernel.list_connections()

        status, output = self.kernel.guest.run(self.make_command(f"serve --nid {kernel_nid}"), 60)
        self.assertGreater(status, 0, output)
        self.assertIn("kernel LNet", output)
        for flags in "", f"--source {kernel_nid}":
            self.kernel.guest.check(self.make_command(f"ping --timeout 30 {flags} {other_nid}"))
        self.assertEqual(self.kernel.list_connections(), connections)
        self.assertEqual(self.kernel.ping(other_nid), [other_nid])

    def test_doctor_sends_large_payloads(self) -> None:
        self.assert_large_payloads_pass(self.start_kernel())

    def test_doctor_finds_an_mtu_black_hole(self) -> None:
        nid, guest = self.start_kernel(), self.kernel.guest
        for machine, device in (self.host, BRIDGE), (guest, "eth0"):
            machine.check(f"ip link set {device} mtu 9000 gso_max_segs 1")
            self.addCleanup(machine.check, f"ip link set {device} mtu 1500 gso_max_segs 65535")
        self.host.check(f"ip link set {guest.get_tap_name()} mtu 9000")
        self.addCleanup(self.host.check, f"ip link set {guest.get_tap_name()} mtu 1500")

        for machine, device, expected_step in [(self.host, guest.get_tap_name(), "large send"),
                                               (guest, "eth0", "large receive")]:
            with self.subTest(expected_step):
                # A token bucket drops every frame that is larger than its burst size.
                machine.check(f"tc qdisc add dev {device} root tbf rate 100mbit burst 1520 "
                              "limit 1m")
                try:
                    steps = self.run_doctor(f"--timeout 60 {nid}", 1)
                finally:
                    machine.check(f"tc qdisc delete dev {device} root")
                failures = [step for step in steps if step["verdict"] == "fail"]
                self.assertEqual([step["step"] for step in failures], [expected_step], steps)
                self.assertRegex(failures[0]["detail"], r"path MTU is 150\d")

    def test_pings_without_tcp_timestamps(self) -> None:
        # Such a connection ends with a reset, so that its port does not stay in TIME_WAIT.
        self.host.check("echo 0 >/proc/sys/net/ipv4/tcp_timestamps")
        self.addCleanup(self.host.check, "echo 1 >/proc/sys/net/ipv4/tcp_timestamps")
        self.test_ulnet_pings_kernel_repeatedly_from_one_nid()


class Tcp6(Tcp):
    ipv6 = True

    @classmethod
    def get_unsupported_reason(cls) -> str | None:
        return "IPv6 NIDs need Lustre 2.16" if cls.lustre.version < (2, 16) else None


class TcpAcceptAll(InteropCase):
    lnet_parameters = "accept=all"

    def test_unprivileged_ping(self) -> None:
        nid = self.kernel.add_net("tcp")
        for _ in range(2):
            output = self.host.check(
                f"{UNPRIVILEGED} " + self.make_command(f"ping --timeout 10 {nid}"))
            self.assertIn(f"primary nid: {nid}", output)
