"""Host names in NIDs. Names resolve only through a hosts file in a private mount namespace."""

import ctypes
import json
import os
import struct
from pathlib import Path

from .case import ProgramCase, main

HOSTS = """
127.0.0.2 server fs-0abc.example.com
127.0.0.3 peer db1
127.0.0.4 rail db2
127.0.0.5 client
2001:db8::7 dual-stack ipv6-only
192.0.2.7 dual-stack
192.0.2.8 dual-stack
fe80::1 link-local
"""
# Mounts the directory $0 as the resolver's configuration, and hides nscd's socket.
PRIVATE_RESOLVER = """
for name in hosts nsswitch.conf host.conf; do
  [ ! -e /etc/$name ] || mount --bind "$0/$name" /etc/$name
done
[ ! -d /var/run/nscd ] || mount -t tmpfs none /var/run/nscd
exec "$@"
"""
IN_OPEN = 0x20
IN_CLOSE_NOWRITE = 0x10
INOTIFY_EVENT = struct.Struct("iIII")


class HostNameCase(ProgramCase):
    def setUp(self) -> None:
        self.directory = self.make_directory()
        self.resolver = self.make_resolver(self.directory, HOSTS)

    def make_resolver(self, directory: Path, hosts: str) -> list[str]:
        """Returns a wrapper command under which exactly `hosts` resolve."""
        (directory / "hosts").write_text(hosts)
        (directory / "nsswitch.conf").write_text("passwd: files\nhosts: files\n")
        (directory / "host.conf").write_text("")
        return ["unshare", "--mount", "sh", "-ec", PRIVATE_RESOLVER, str(directory)]

    def run_resolving(self, arguments: str, status: int = 0) -> str:
        result = self.run_ulnet(arguments, status, self.resolver)
        return result.stdout + result.stderr

    def count_hosts_reads(self, arguments: str, status: int = 0) -> int:
        """Returns how often the command opens the hosts file."""
        libc = ctypes.CDLL(None)
        with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0) as events:
            # The close events keep inotify from merging consecutive open events.
            self.assertGreater(libc.inotify_add_watch(
                events.fileno(), bytes(self.directory / "hosts"), IN_OPEN | IN_CLOSE_NOWRITE), 0)
            self.run_resolving(arguments, status)
            return sum(mask == IN_OPEN for _, mask, _, _ in
                       INOTIFY_EVENT.iter_unpack(events.read(1 << 20) or b""))


class Commands(HostNameCase):
    def test_resolves_targets_sources_and_routes(self) -> None:
        self.start_server("--nid server@tcp --nid server@tcp1 --routing --selftest "
                          "--peer peer@tcp1,rail@tcp1", self.resolver)
        self.start_server("--nid peer@tcp1 --nid rail@tcp1 --route tcp=server@tcp1 --control @peer",
                          self.resolver)
        rows = self.run_ping("--source client --route tcp1=server,hops=1 server peer@tcp1",
                             wrapper=self.resolver)
        self.assertEqual([row["nid"] for row in rows], ["127.0.0.2@tcp", "127.0.0.3@tcp1"])
        self.assertIn("127.0.0.2@tcp", self.run_resolving(
            "selftest ping --source client --to server@tcp --seconds 0.1"))

    def test_resolves_mount_strings(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp")
        self.assertRegex(self.run_resolving("doctor fs-0abc.example.com@tcp --source client"),
                         r"pass +ping +127\.0\.0\.2@tcp")
        for command in ("doctor", "fs df"):
            output = self.run_resolving(f"{command} db1:db2@tcp://fsx --source client", 1)
            self.assertIn("127.0.0.3@tcp", output)
            self.assertIn("127.0.0.4@tcp", output)

    def test_error_names_the_unknown_host(self) -> None:
        for arguments in ("ping missing@tcp", "doctor server@tcp:missing@tcp:/fsx",
                          "serve --nid server --route o2ib=missing@tcp"):
            self.assertIn('cannot resolve host name "missing"', self.run_resolving(arguments, 2))
        self.assertIn("only link-local", self.run_resolving("ping link-local", 2))

    def test_does_not_look_up_a_mistyped_address(self) -> None:
        for nid in ("10.0.0.256@tcp", "10.1@tcp", "0x7f000001@tcp", "fd00::g@tcp"):
            self.assertEqual(self.count_hosts_reads(f"doctor {nid}:/fsx", 2), 0, nid)


class Daemon(HostNameCase):
    def test_uses_the_callers_addresses(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp", self.make_resolver(
            self.make_directory(), "127.0.0.99 server peer rail client daemon-only\n"))
        self.start_server("--nid 127.0.0.3@tcp --control @peer")
        self.assertIn("127.0.0.3@tcp", self.run_resolving("discover peer@tcp"))
        self.assertIn("127.0.0.3@tcp", self.run_resolving("ping --control @ulnet peer@tcp"))
        self.run_resolving("net add --nid server@tcp1")
        self.run_resolving("peer add --prim_nid rail@tcp1 --nid client@tcp1")
        self.run_resolving("route add --net tcp2 --gateway peer@tcp")
        self.run_resolving("import " + self.write_files("tcp3: { gateway: peer@tcp }\n"))
        self.assertIn("127.0.0.5@tcp1", self.run_resolving("peer show --nid rail@tcp1"))
        self.assertIn("127.0.0.2@tcp1", self.run_resolving("list_nids"))
        routes = json.loads(self.run_resolving("route show --json --gateway peer"))["route"]
        self.assertEqual([route["net"] for route in routes], ["tcp2", "tcp3"])

        path = self.write_files("\ntcp4: { gateway: daemon-only@tcp }\n")
        self.assertRegex(self.run_resolving(f"import {path}", 1),
                         r":2: cannot resolve host name .*daemon-only")


class Files(HostNameCase):
    def test_resolves_local_nids_gateways_and_peers(self) -> None:
        output = self.run_resolving("config show --host lo=127.0.0.1 " + self.write_files(
            "net: [{net type: tcp, local NI(s): [{nid: client@tcp}]}]\n"
            "route: [{net: o2ib, gateway: server@tcp}]\n"
            "peer: [{primary nid: peer@tcp, peer ni: [{nid: rail@tcp1}]}]\n"))
        for line in ("nid: 127.0.0.5@tcp", "gateway: 127.0.0.2@tcp", "primary nid: 127.0.0.3@tcp",
                     "nid: 127.0.0.4@tcp1"):
            self.assertIn(line + "\n", output)

    def test_prefers_the_first_ipv4_address(self) -> None:
        path = self.write_files("tcp1: { gateway: dual-stack }\ntcp2: { gateway: ipv6-only }\n")
        routes = json.loads(self.run_resolving(f"config show --json {path}"))["routes"]
        self.assertEqual([route["gateway"] for route in routes],
                         ["192.0.2.7@tcp", "2001:db8::7@tcp"])

    def test_resolves_each_name_once(self) -> None:
        read_counts = [self.count_hosts_reads("config show " + self.write_files("".join(
            f"o2ib{net}: {{ gateway: server@tcp{net} }}\n" for net in range(route_count))))
            for route_count in (1, 1000)]
        self.assertGreater(read_counts[0], 0)
        self.assertEqual(read_counts[0], read_counts[1])

    def test_resolves_no_name_after_an_error(self) -> None:
        read_counts = [self.count_hosts_reads("config show " + self.write_files("peer:\n" + "".join(
            f"- primary nid: missing{index}@tcp\n" for index in range(peer_count))), 1)
            for peer_count in (1, 100)]
        self.assertEqual(read_counts[0], read_counts[1])

    def test_ignores_a_placeholder_nid_only_beside_an_interface(self) -> None:
        net = "net:\n- net type: tcp1\n  local NI(s):\n  - nid: node_address@tcp1\n"
        command = "config show --host eth0=192.0.2.7 "
        self.assertRegex(
            self.run_resolving(command + self.write_files(net + "    interfaces: {0: eth0}\n")),
            r"(?s)0: eth0\n.*warning: .*:4: nid is ignored.*node_address")
        self.assertIn(":4: cannot resolve", self.run_resolving(command + self.write_files(net), 1))

    def test_module_options_reject_host_names(self) -> None:
        path = self.write_files('options lnet networks=tcp(lo) routes="o2ib server@tcp"\n')
        self.assertIn("module options cannot have host names",
                      self.run_resolving(f"config show {path}", 1))


if __name__ == "__main__":
    main()
