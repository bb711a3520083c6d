"""`ulnet doctor` on broken and on healthy networks, with a network namespace for each host."""

import json
import socket
import subprocess
import threading
from collections.abc import Sequence

from .case import UNPRIVILEGED, ProgramCase, main

Steps = list[dict[str, str]]


class Host:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.wrapper = ("nsenter", "--net", "--target", str(pid))

    def run_shell(self, *commands: str) -> None:
        subprocess.run([*self.wrapper, "sh", "-ec", "\n".join(commands)], check=True)


class DoctorCase(ProgramCase):
    def setUp(self) -> None:
        self.client = self.create_host()

    def create_host(self) -> Host:
        # `cat` keeps the namespace until its input closes.
        holder = self.enterContext(subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo; cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout
        holder.stdout.readline()
        return Host(holder.pid)

    def create_link(self, subnet: int, first: Host, second: Host, mtu: int = 1500) -> None:
        """Creates ethN, with 10.0.N.1 on `first` and 10.0.N.2 on `second`, where N is `subnet`."""
        name = f"eth{subnet}"
        first.run_shell(f"ip link add {name} type veth peer {name} netns {second.pid}")
        for number, host in (1, first), (2, second):
            host.run_shell(f"ip address add 10.0.{subnet}.{number}/24 dev {name}",
                           f"ip link set {name} mtu {mtu} up")

    def run_doctor(self, arguments: str, status: int = 0, wrapper: Sequence[str] = ()) -> Steps:
        output = self.run_ulnet(f"doctor --json {arguments}", status,
                                (*self.client.wrapper, *wrapper)).stdout
        return list(json.loads(output)["steps"])

    def get_failures(self, arguments: str, wrapper: Sequence[str] = ()) -> list[str]:
        return ["{step}: {subject}: {detail}; {remedy}".format(**step)
                for step in self.run_doctor(arguments, 1, wrapper) if step["verdict"] == "fail"]

    def assert_failures(self, arguments: str, *patterns: str, wrapper: Sequence[str] = ()) -> None:
        failures = self.get_failures(arguments, wrapper)
        self.assertEqual(len(failures), len(patterns), failures)
        for failure, pattern in zip(failures, patterns):
            self.assertRegex(failure, pattern)


class PathMtu(DoctorCase):
    """The client and the server have MTU 9000, and an IP router is between them."""

    def setUp(self) -> None:
        super().setUp()
        self.ip_router, server = self.create_host(), self.create_host()
        self.create_link(1, self.client, self.ip_router, mtu=9000)
        self.create_link(2, server, self.ip_router, mtu=9000)
        self.client.run_shell("ip route add 10.0.2.0/24 via 10.0.1.2")
        server.run_shell("ip route add 10.0.1.0/24 via 10.0.2.2")
        self.ip_router.run_shell("echo 1 >/proc/sys/net/ipv4/ip_forward")
        self.start_server("--nid 10.0.2.1@tcp", server.wrapper)

    def limit_mtu(self, subnet: int, mtu: int) -> None:
        self.ip_router.run_shell(f"ip route add 10.0.{subnet}.1 dev eth{subnet} mtu lock {mtu}")

    def drop_icmp(self) -> None:
        self.ip_router.run_shell("ip rule add iif lo ipproto 1 blackhole")

    def get_payload_results(self) -> list[str]:
        return ["{verdict}: {detail}".format(**step)
                for step in self.run_doctor("--timeout 60 10.0.2.1@tcp")
                if step["step"].startswith("large")]

    def test_passes_full_size_packets_and_follows_icmp(self) -> None:
        for mtu in 9000, 1400:
            if mtu < 9000:
                self.limit_mtu(1, mtu)
                self.limit_mtu(2, mtu)
            self.assertEqual(self.get_payload_results(),
                             [f"pass: packets of {mtu} bytes {direction} 10.0.1.1@tcp arrive"
                              for direction in ("from", "to")])

    def test_finds_mtu_towards_the_server(self) -> None:
        self.drop_icmp()
        self.limit_mtu(2, 1500)
        self.assert_failures("--timeout 60 10.0.2.1@tcp", "^large send.* 9000 .*MTU is 1500;")

    def test_finds_mtu_towards_the_client(self) -> None:
        self.drop_icmp()
        self.limit_mtu(1, 8996)
        self.assert_failures("--timeout 60 10.0.2.1@tcp", "^large receive.*MTU is 8996;")


class Rails(DoctorCase):
    def test_checks_each_nid_from_its_own_rail(self) -> None:
        server = self.create_host()
        for subnet in 1, 2:
            self.create_link(subnet, self.client, server)
        self.start_server("--nid 10.0.1.2@tcp --nid 10.0.2.2@tcp", server.wrapper)
        self.assertEqual(
            [step["detail"] for step in self.run_doctor("--timeout 60 10.0.1.2@tcp")
             if step["step"] == "advertised NID"],
            [f"replies to pings from 10.0.{subnet}.1@tcp" for subnet in (1, 2)])
        # The server's second NID would still reply to the client's first address.
        server.run_shell("ip route add blackhole 10.0.2.1")
        self.assert_failures("--timeout 3 10.0.1.2@tcp",
                             "^advertised NID: 10.0.2.2@tcp: from 10.0.2.1@tcp")

    def test_uses_the_address_of_the_running_node(self) -> None:
        server = self.create_host()
        for subnet in 1, 2:
            self.create_link(subnet, self.client, server)
        self.start_server("--nid 10.0.1.2@tcp", server.wrapper)
        self.start_server("--nid 10.0.2.1@tcp", self.client.wrapper)
        self.assertIn("direct, from 10.0.2.1@tcp",
                      [step["detail"] for step in self.run_doctor("10.0.1.2@tcp")])


class Routes(DoctorCase):
    """Two LNet routers connect the client's net tcp to the server's net tcp1."""

    ROUTES = "--route tcp1=10.0.1.2@tcp --route tcp1=10.0.2.2@tcp"

    def test_names_the_dead_route_and_nid(self) -> None:
        server, routers = self.create_host(), [self.create_host(), self.create_host()]
        for subnet, router in enumerate(routers, 1):
            self.create_link(subnet, self.client, router)
            self.create_link(subnet + 2, server, router)
            self.start_server(f"--routing --nid 10.0.{subnet}.2@tcp --nid 10.0.{subnet + 2}.2@tcp1",
                              router.wrapper)
        routers[1].run_shell("ip route add 10.0.3.1 dev eth4")
        self.start_server("--nid 10.0.3.1@tcp1 --route tcp=10.0.3.2@tcp1 --route tcp=10.0.4.2@tcp1",
                          server.wrapper)
        arguments = f"{self.ROUTES} 10.0.3.1@tcp1"
        self.assertEqual(
            [step["detail"] for step in self.run_doctor(f"--timeout 60 {arguments}")
             if (step["step"], step["subject"]) == ("route", "10.0.3.1@tcp1")],
            ["through 10.0.1.2@tcp", "through 10.0.2.2@tcp"])

        server.run_shell("ip route add blackhole 10.0.4.2")
        self.assert_failures(f"--timeout 3 {arguments}", "^route: .*10.0.2.2@tcp")

        server.run_shell("ip link set eth4 down")
        self.wait_until(lambda: "status: down" in self.run_ulnet(
            "net show", wrapper=routers[1].wrapper).stdout)
        self.assert_failures(arguments, "^route: .*10.0.2.2@tcp is unusable.*tcp1 are down")
        self.assert_failures("10.0.2.2@tcp", "^advertised NID: 10.0.4.2@tcp1: .*as down")

    def test_missing_route_names_the_flags(self) -> None:
        self.assert_failures("10.0.3.1@tcp1", "^route: .*--route.*--config")

    def test_does_not_join_a_net_that_the_running_node_lacks(self) -> None:
        server = self.create_host()
        self.create_link(1, self.client, server)
        self.start_server("--nid 10.0.1.2@tcp3", server.wrapper)
        self.start_server("--nid 10.0.1.1@tcp", self.client.wrapper)
        self.assert_failures("10.0.1.2@tcp3", "^route: .*running node is not on net tcp3")
        self.run_doctor("--source 10.0.1.1@tcp3 10.0.1.2@tcp3")


class SourcePort(ProgramCase):
    def get_last_step(self, nid: str, wrapper: Sequence[str] = ()) -> str:
        report = json.loads(self.run_ulnet(f"doctor --json {nid}", 1, wrapper).stdout)
        return "{step}: {detail}".format(**report["steps"][-1])

    def start_acceptor(self, address: str, reads_request: bool) -> None:
        """Closes two connections as a kernel does, for a wrong NID or else for a high port."""
        listener = self.enterContext(socket.create_server((address, 988)))

        def close_connections() -> None:
            for _ in range(2):
                with listener.accept()[0] as connection:
                    if reads_request:
                        connection.recv(16)

        threading.Thread(target=close_connections, daemon=True).start()

    def test_names_nat_if_a_privileged_port_is_refused(self) -> None:
        self.start_acceptor("127.0.0.2", reads_request=False)
        self.assertRegex(self.get_last_step("127.0.0.2@tcp"), "^source port: .*NAT")

    def test_names_wrong_nid_if_an_unprivileged_port_is_accepted(self) -> None:
        self.start_acceptor("127.0.0.3", reads_request=True)
        self.assertRegex(self.get_last_step("127.0.0.3@tcp", UNPRIVILEGED), "^handshake: wrong NID")


if __name__ == "__main__":
    main()
