"""ulnet serve, and general command-line handling."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

from .case import UNPRIVILEGED, Program, ProgramCase, main


class Serve(ProgramCase):
    def test_prints_ready_and_exits_cleanly_on_signal(self) -> None:
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            server = self.start_ulnet(
                "serve --nid 127.0.0.2@tcp --nid 127.0.0.[3-4]@tcp1 --workers 2")
            assert server.stdout
            self.assertEqual(server.stdout.readline(),
                             "ready: 127.0.0.2@tcp 127.0.0.3@tcp1 127.0.0.4@tcp1 on port 988\n")
            self.run_ping("127.0.0.2@tcp 127.0.0.4@tcp1")
            server.send_signal(signal_number)
            self.assertNotIn("warning", self.wait_for_exit(server).stderr)

    def test_listens_only_on_its_nids(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp")
        with self.assertRaises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.3", 988))

    def test_needs_no_privilege_on_a_high_port(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp --port 9988 --accept all", UNPRIVILEGED)
        self.run_ping("--port 9988 127.0.0.2@tcp", wrapper=UNPRIVILEGED)

    def test_continues_after_log_pipe_closes(self) -> None:
        server = self.start_server("--nid 127.0.0.2@tcp")
        assert server.stderr
        server.stderr.close()
        for _ in range(2):
            self.run_ping("127.0.0.2@tcp")
        server.terminate()
        self.assertEqual(server.wait(), 0)

    def test_reports_cause_of_startup_failure(self) -> None:
        self.enterContext(socket.create_server(("127.0.0.3", 988)))
        for arguments, wrapper, expected in (
                ("--nid 0.0.0.0@tcp", (), "no interface of this host has that address"),
                ("--nid 7@gni", (), "no driver"),
                ("--nid 127.0.0.3@tcp", (), "another program or kernel LNet listens there"),
                ("--nid 127.0.0.2@tcp", UNPRIVILEGED, "grant CAP_NET_BIND_SERVICE")):
            with self.subTest(arguments):
                result = self.run_ulnet(f"serve {arguments}", 1, wrapper)
                self.assertIn(expected, result.stderr)
                self.assertEqual(result.stdout, "")


class Addresses(ProgramCase):
    """Each test has the veth pair veth0 and veth1."""

    def run_ip(self, *lines: str) -> None:
        subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)

    def setUp(self) -> None:
        self.run_ip("link add veth0 type veth peer veth1", "link set veth0 up", "link set veth1 up",
                    "address add 198.51.100.1/24 dev veth0")
        self.addCleanup(self.run_ip, "link del veth0")

    def set_sysctl(self, name: str, value: int) -> None:
        option = Path("/proc/sys/net", name)
        if not os.access(option, os.W_OK):
            self.skipTest(f"{option} is read-only")
        self.addCleanup(option.write_text, option.read_text())
        option.write_text(str(value))

    def start_with_down_nid(self, nid: str, expected: str) -> Program:
        server = self.start_ulnet(f"serve --nid {nid} --control @{nid}")
        assert server.stderr
        self.assertIn(f"{nid} is down: {expected}", server.stderr.readline())
        return server

    def test_waits_for_ipv6_duplicate_address_detection(self) -> None:
        nid = "2001:db8:1::1@tcp"
        self.set_sysctl("ipv6/conf/veth0/dad_transmits", 1000)
        self.run_ip("address add 2001:db8:1::1/64 dev veth0")
        server = self.start_with_down_nid(nid, "the address has not passed duplicate")
        self.run_ip("address del 2001:db8:1::1/64 dev veth0",
                    "address add 2001:db8:1::1/64 dev veth0 nodad")
        assert server.stdout
        self.assertIn(f"ready: {nid}", server.stdout.readline())
        self.run_ping(f"--source 2001:db8::11@tcp {nid}")

    def get_states(self, kind: str) -> list[str]:
        """Returns the state of each route, or of each interface other than 0@lo."""
        items = json.loads(self.run_ulnet(f"{kind} show -v --json").stdout)[kind]
        if kind == "route":
            return [route.get("reason", route["state"]) for route in items]
        return [entry.get("reason", "up") for net in items[1:] for entry in net["local NI(s)"]]

    def test_waits_for_named_interfaces_and_adds_their_routes(self) -> None:
        server = self.start_ulnet("serve --route tcp2=192.0.2.12@tcp --config " + self.write_files(
            'options lnet networks="tcp(veth1),tcp3(absent0)" '
            'routes="tcp1 192.0.2.12@tcp; tcp4 192.0.2.12@tcp3; tcp3 192.0.2.12@tcp"'))
        assert server.stdout and server.stderr
        self.assertIn("no interface veth1 with an address; waiting", server.stderr.readline())
        self.wait_for_control_socket()
        self.assertIn("no interface absent0", self.get_states("net")[1])
        self.assertEqual(len(self.get_states("route")), 3)
        for command in ("export", "export --backup"):
            self.assertRegex(self.run_ulnet(command).stdout, "(?s)0: veth1.*0: absent0.*net: tcp4")
        self.assertNotIn("<?>", self.run_ulnet("export").stdout)
        self.run_ulnet("net del --net tcp3")
        self.assertEqual(self.get_states("route"), ["waiting for an interface on net tcp"] * 2)

        self.run_ip("address add 198.51.100.2/24 dev veth1")
        self.assertEqual(server.stdout.readline(), "ready: 198.51.100.2@tcp on port 988\n")
        self.start_server("--nid 192.0.2.12@tcp --nid 192.0.2.12@tcp1 --nid 192.0.2.12@tcp2 "
                          "--routing --control @router")
        self.wait_until(lambda: self.get_states("route") == ["up", "up"])
        self.assertEqual(self.get_states("net"), ["up"])

    def test_unusable_net_is_down_and_the_others_serve(self) -> None:
        result = self.run_ulnet("serve --nid 198.51.100.1@o2ib", 1)
        if "no driver" in result.stderr:
            self.skipTest("the program was built without RDMA")
        self.start_server("--nid 198.51.100.1@o2ib --nid 127.0.0.2@tcp")
        o2ib_state, tcp_state = self.get_states("net")
        self.assertIn(o2ib_state, result.stderr)
        self.assertEqual(tcp_state, "up")
        self.run_ping("127.0.0.2@tcp")

    def test_bindable_nonlocal_address_is_down(self) -> None:
        self.start_with_down_nid("198.51.100.255@tcp", "no interface of this host has")
        self.set_sysctl("ipv4/ip_nonlocal_bind", 1)
        self.start_with_down_nid("198.51.100.2@tcp", "no interface of this host has")

    def test_rejects_link_local_address(self) -> None:
        self.run_ip("address add fe80::7/64 dev veth0 nodad")
        self.assertIn("cannot be link-local", self.run_ulnet("serve --nid fe80::7@tcp", 1).stderr)

    def test_prohibited_address_is_unreachable(self) -> None:
        self.run_ip("route add prohibit 198.51.100.9")
        self.addCleanup(self.run_ip, "route del prohibit 198.51.100.9")
        self.assertRegex(str(self.run_ping("--source 198.51.100.1@tcp 198.51.100.9@tcp", 1)),
                         "cannot reach.*firewall")


class NidOwnership(ProgramCase):
    def test_is_exclusive_while_server_runs(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp --control @elsewhere")
        self.assertRegex(self.run_ulnet("serve --nid 127.0.0.2@tcp", 1).stderr,
                         "127.0.0.2@tcp is in use by another ulnet node.*use another address")
        self.run_ping("127.0.0.2@tcp")

    def test_is_released_when_server_is_killed(self) -> None:
        for _ in range(2):
            server = self.start_server("--nid 127.0.0.2@tcp")
            self.run_ping("--source 127.0.0.3@tcp 127.0.0.2@tcp")
            server.kill()
            self.wait_for_exit(server, -signal.SIGKILL)

    def test_is_shared_by_concurrent_commands(self) -> None:
        server = self.start_server("--nid 127.0.0.2@tcp")
        for ping in [self.start_ulnet("ping --source 127.0.0.3@tcp 127.0.0.2@tcp")
                     for _ in range(8)]:
            self.wait_for_exit(ping)
        server.terminate()
        self.assertNotIn("warning", self.wait_for_exit(server).stderr)


class Usage(ProgramCase):
    def test_help_and_version_succeed(self) -> None:
        self.assertIn("--accept", self.run_ulnet("serve --help").stdout)
        self.assertIn("--timeout", self.run_ulnet("ping --help").stdout)
        self.assertRegex(self.run_ulnet("--version").stdout, r"^ulnet \d+\.\d+")

    def test_errors_name_the_option_and_exit_with_2(self) -> None:
        for arguments, expected in (
                ("", "subcommand"),
                ("ping", "required"),
                ("serve", "--nid or --config is required"),
                ("ping --bogus 0@lo", "--bogus"),
                ("ping 127.*.*.*@tcp", "more than 65536 NIDs"),
                ("ping 127.0.*.*@tcp 127.1.0.1@tcp", "more than 65536 NIDs"),
                ("ping --source 127.0.0.1@udp 0@lo", '--source: "udp" is not a net'),
                ("ping --timeout 0 0@lo", '--timeout: "0" is not a positive number'),
                ("ping --timeout nan 0@lo", '--timeout: "nan" is not a positive number'),
                ("ping --port 65536 0@lo", "from 1 to 65535"),
                ("serve --nid 127.0.0.2@tcp --workers 2K", '--workers: "2K" is not an integer'),
                ("serve --nid 127.0.0.2@tcp --accept none", "must be one of secure, all")):
            with self.subTest(arguments):
                self.assertIn(expected, self.run_ulnet(arguments, 2).stderr)


if __name__ == "__main__":
    main()
