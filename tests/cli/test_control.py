"""The lnetctl-compatible commands, commands hosted by the daemon, and the control socket."""

import json
import os
import signal
import socket
import subprocess
from typing import Any

import yaml

from .case import TIMEOUT_SECONDS, UNPRIVILEGED, ProgramCase, encode_command, encode_frame, main

A, B, C = (f"127.0.0.{host}@tcp" for host in (2, 3, 4))


class ControlCase(ProgramCase):
    def run_yaml(self, arguments: str) -> Any:
        return yaml.safe_load(self.run_ulnet(arguments).stdout)

    def apply_change(self, arguments: str) -> None:
        result = self.run_ulnet(arguments)
        self.assertEqual(result.stdout + result.stderr, "")

    def get_error(self, arguments: str) -> tuple[int, str]:
        ((item,),) = yaml.safe_load(self.run_ulnet(arguments, 1).stderr).values()
        (error,) = item.values()
        return error["errno"], error["descr"]

    def list_nids(self) -> list[str]:
        return self.run_ulnet("list_nids").stdout.split()

    def get_counter(self, name: str, options: str = "") -> int:
        return int(self.run_yaml(f"stats show {options}")["statistics"][name])


class Commands(ControlCase):
    def test_nets(self) -> None:
        self.start_server(f"--nid {A}")
        self.apply_change("net add --net tcp1 --if lo")
        self.assertEqual(self.run_ulnet("net show --net tcp1").stdout, """\
net:
    - net type: tcp1
      local NI(s):
        - nid: 127.0.0.1@tcp1
          status: up
          interfaces:
              0: lo
""")
        self.assertEqual(self.run_ulnet("list_nids all").stdout, f"0@lo\n{A}\n127.0.0.1@tcp1\n")
        self.assertEqual(self.get_error("net add --net tcp1 --if lo")[0], -17)
        self.assertIn("no interface eth9", self.get_error("net add --net tcp2 --if lo,eth9")[1])
        self.assertIn("peer_credits cannot change",
                      self.run_ulnet("net add --nid 192.0.2.11@tcp2 --peer-credits 32").stderr)
        self.apply_change(f"route add --net tcp9 --gateway {B}")
        self.assertIn("routes whose gateway", self.run_ulnet("net del --net tcp0").stderr)
        self.apply_change("net del --net tcp1 --if lo")
        self.assertEqual(self.list_nids(), ["192.0.2.11@tcp2"])
        self.assertEqual(self.run_ping("--source 127.0.0.9@tcp2 192.0.2.11@tcp2")[0]["primary nid"],
                         "192.0.2.11@tcp2")
        self.assertEqual(self.get_error("net del --net tcp1")[0], -2)

    def test_error_with_unprintable_characters_is_valid_yaml(self) -> None:
        self.start_server(f"--nid {A}")
        path = self.make_directory() / "a\u00ad\u200b\U000e0001\\u{1}.conf"
        path.write_text("route: [{net: tcp6}]")
        self.assertIn(f"{path}:1: missing required key", self.get_error(f"import {path}")[1])

    def test_ip2net_selects_interfaces_without_if_flag(self) -> None:
        subprocess.run("PATH=$PATH:/sbin; ip link add veth0 type veth peer veth1 && "
                       "ip address add 198.51.100.5/32 dev veth0", shell=True, check=True)
        self.addCleanup(os.system, "PATH=$PATH:/sbin; ip link del veth0")
        self.start_server(f"--nid {A}")
        subprocess.run([self.program, "net", "add", "--net", "tcp1", "--ip2net",
                        "tcp1(veth0) 198.51.100.*"], check=True)
        self.assertEqual(self.list_nids(), [A, "198.51.100.5@tcp1"])

    def test_counters_have_keys_required_by_exporters(self) -> None:
        self.start_server(f"--nid {A}")
        self.run_ping(A)
        for net in self.run_yaml("net show -v 4")["net"]:
            (interface,) = net["local NI(s)"]
            self.assertLessEqual({"statistics", "sent_stats", "received_stats", "dropped_stats",
                                  "health stats", "tunables", "dev cpt", "CPT"}, set(interface))
        self.assertEqual((interface["received_stats"]["get"], interface["sent_stats"]["reply"],
                          interface["statistics"]["send_count"]), (2, 2, 2))
        self.assertNotIn("sent_stats", self.run_ulnet("net show -v").stdout)
        self.assertEqual(len(self.run_yaml("stats show")["statistics"]), 24)
        self.assertEqual(self.get_counter("recv_count"), 2)
        self.apply_change("stats reset")
        self.assertEqual(self.get_counter("recv_count"), 0)

    def test_peers(self) -> None:
        def get_peers() -> list[list[str]]:
            return [[entry["nid"] for entry in peer["peer ni"]]
                    for peer in self.run_yaml("peer show -v")["peer"] or []]

        self.start_server(f"--nid {A}")
        self.start_server("--nid 127.0.2.[1-2]@tcp")
        self.apply_change(f"peer add --prim_nid {B} --nid 127.0.1.[1-3/2]@tcp")
        self.apply_change(f"peer add --prim {B} --nid {C}")
        self.apply_change(f"peer del --prim_nid {B} --nid 127.0.1.1@tcp")
        self.assertEqual(get_peers(), [[B, "127.0.1.3@tcp", C]])
        self.assertIn("belongs to peer", self.get_error(f"peer add --prim_nid {C}")[1])
        self.apply_change(f"peer del --prim_nid {B}")
        self.assertEqual(self.get_error(f"peer show --nid {C}")[0], -2)
        self.assertEqual(self.run_yaml("discover 127.0.2.2@tcp")["discover"][0]["primary nid"],
                         "127.0.2.1@tcp")
        self.assertEqual(get_peers(), [["127.0.2.1@tcp", "127.0.2.2@tcp"]])
        self.assertEqual(self.run_yaml("peer list"), {"peer list": [{"nid": "127.0.2.1@tcp"}]})

    def test_routes_and_settings(self) -> None:
        def get_states() -> list[str]:
            return [route["state"] for route in self.run_yaml("route show -v")["route"]]

        self.start_server(f"--nid {A}")
        self.start_server(f"--nid {B} --nid {B}1 --control @router")
        self.apply_change("route add --net tcp1 --gateway 127.0.0.[3-4]@tcp --hop 1 --prio 2")
        self.wait_until(lambda: "routing is disabled" in self.run_ulnet("route show -v").stdout)
        self.apply_change("--control @router set routing 1")
        self.wait_until(lambda: get_states() == ["up", "down"])
        self.apply_change("set large_buffers 7 --control @router")
        routing = self.run_yaml("routing show --control @router")
        self.assertEqual((routing["routing"][0]["cpt[0]"]["large"]["nbuffers"],
                          routing["routing"][1], routing["buffers"]["large"]),
                         (7, {"enable": 1}, 7))
        self.apply_change(f"route del --net tcp1 --gateway {C}")
        self.assertEqual(json.loads(self.run_ulnet("route show --json").stdout),
                         {"route": [{"net": "tcp1", "gateway": B}]})
        self.assertIn("not on a local net",
                      self.get_error(f"route add --net tcp2 --gateway {B}7")[1])

        self.apply_change("set transaction_timeout 9")
        self.assertEqual(self.run_yaml("global show")["global"]["transaction_timeout"], 9)
        self.assertIn("does not use retry_count", self.run_ulnet("set retry_count 3").stderr)
        self.assertEqual(self.get_error('set "a:\\b" 1'),
                         (-22, r'"\"a:\\b\"" is not a setting; see `ulnet set --help`'))

    def test_export_import_round_trip(self) -> None:
        server = self.start_server(
            f"--nid {A} --nid 127.0.0.1@tcp1 --route tcp2={B},hops=2 --routing "
            f"--peer {B},{C} --small-buffers 99")
        backup = self.run_ulnet("export --backup").stdout
        self.assertNotIn("status", backup)
        path = self.make_directory() / "lnet.conf"
        self.apply_change(f"export {path}")
        self.apply_change(f"import {path}")
        self.apply_change(f"import --del {path}")
        self.assertEqual((self.list_nids(), self.run_yaml("peer show")), ([], {"peer": None}))
        server.terminate()
        self.wait_for_exit(server)

        self.start_server(f"--config {self.write_files('')}")
        subprocess.run([self.program, "import"], input=path.read_bytes(), check=True)
        self.assertEqual(self.run_ulnet("export --backup").stdout, backup)

    def test_export_preserves_settings_that_lnetctl_lacks(self) -> None:
        modules = self.write_files(
            "options lnet alive_router_check_interval=7 router_ping_timeout=3\n"
            "options ksocklnd keepalive=9 credits=77\noptions ko2iblnd timeout=11\n")
        server = self.start_server(f"--nid {A} --port 9988 --accept all --workers 2 --selftest "
                                   f"--drain-timeout 4.5 --metrics :9169 --config {modules}")
        backup = self.run_ulnet("export --backup").stdout
        self.assertEqual(set(yaml.safe_load(backup)), {"net", "routing", "buffers", "global"})
        self.assertEqual(json.loads(self.run_ulnet("export --backup --json").stdout)["ulnet"], {
            "lnet": {"accept": "all", "accept_port": 9988, "alive_router_check_interval": 7,
                     "router_ping_timeout": 3},
            "ksocklnd": {"keepalive": 9, "credits": 77},
            "ko2iblnd": {"timeout": 11, "require_privileged_port": 0},
            "serve": {"workers": "2", "selftest": "true", "drain-timeout": "4.5",
                      "metrics": ":9169"}})
        for path in self.write_files(backup, self.run_ulnet("export").stdout,
                                     self.run_ulnet("export --backup --json").stdout).split():
            server.terminate()
            self.wait_for_exit(server)
            server = self.start_server(f"--config {path}")
            self.assertEqual(self.run_ulnet("export --backup").stdout, backup)
        self.assertIn("ulnet-1", self.run_ulnet("stacks").stdout)

        self.start_server(f"--config {path} --nid {B} --workers 3 --metrics :9170 --control @b")
        self.assertIn("workers: 3", self.run_ulnet("export --control @b").stdout)
        self.assertIn('--workers cannot change to "2"', self.run_ulnet(
            "import --control @b " + self.write_files("ulnet: {serve: {workers: 2}}")).stderr)

    def test_export_to_full_disk_preserves_existing_file(self) -> None:
        self.start_server(f"--nid {A}")
        self.apply_change("route add --net tcp1 --gateway 127.0.1.[1-99]@tcp")
        self.assertIn("127.0.1.99@tcp", self.run_ulnet("export -").stdout)
        directory = self.make_directory()
        small_tmpfs_wrapper = ("unshare", "-m", "sh", "-c", """
            mount -t tmpfs -o size=4k none $0 && echo original > $0/lnet.conf
            "$@"; status=$?; head -c 99 $0/lnet.conf; exit $status""", str(directory))
        result = self.run_ulnet(f"export {directory}/lnet.conf", 1, small_tmpfs_wrapper)
        self.assertIn("No space left", result.stderr)
        self.assertEqual(result.stdout, "original\n")

    def test_reports_command_line_errors(self) -> None:
        for arguments, expected in (
                ("nett show", "unknown command 'nett'"),
                ("route add --network tcp1", "not expected: --network"),
                ("net add --peer 1", "--peer could be --peer-timeout or --peer-cr"),
                ("serve --selftest-memory 4g --port 1k", '"1k" is not an integer'),
                ("serve --selftest-memory 4g", "--nid or --config is required")):
            self.assertIn(expected, self.run_ulnet(arguments, 2).stderr)

    def test_failed_import_is_rolled_back(self) -> None:
        self.start_server(f"--nid {A} --peer {B},{C}")
        initial_backup = self.run_ulnet("export --backup").stdout
        valid_part = (f"global: {{discovery: 0}}\nroute: [{{net: tcp5, gateway: {B}}}]\n"
                      "net: [{net type: tcp1, local NI(s): [{nid: 127.0.0.1@tcp1}]}]\n")
        for invalid_part, expected in (
                ("route: [{net: tcp6}]", ":4: missing required key"),
                ("net: [{net type: tcp, nid: 198.51.100.1}]", "has that address"),
                (f"peer: [{{primary nid: {C}}}]", "belongs to peer")):
            self.assertIn(expected, self.get_error(
                "import " + self.write_files(valid_part + invalid_part))[1])
            self.assertEqual(self.run_ulnet("export --backup").stdout, initial_backup)

    def test_changes_under_traffic_lose_no_messages(self) -> None:
        self.start_server(f"--nid {A} --workers 2")
        for router in ("@first", "@second"):
            host = f"127.0.1.{len(router)}@tcp"
            self.start_server(f"--nid {host} --nid {host}1 --routing --control {router}")
        self.start_server(f"--nid {B}1 --selftest --control @remote --route tcp=127.0.1.6@tcp1")
        self.apply_change("route add --net tcp1 --gateway 127.0.1.6@tcp")
        test = self.start_ulnet(
            f"selftest write --to {B}1 --size 64K --check full --seconds 999 --json")
        self.wait_until(lambda: self.get_counter("route_count", "--control @first") > 100)
        for change in ("route add --net tcp1 --gateway 127.0.1.7@tcp",
                       "route add --net tcp --gateway 127.0.1.7@tcp1 --control @remote",
                       f"net add --nid {C}", "set large_buffers 2 --control @second",
                       "route del --net tcp1 --gateway 127.0.1.6@tcp", f"net del --nid {C}"):
            self.apply_change(change)
            sent_count = self.get_counter("send_count")
            self.wait_until(lambda: self.get_counter("send_count") > sent_count + 100)
        self.assertGreater(self.get_counter("route_count", "--control @second"), 100)
        test.terminate()
        report = json.loads(self.wait_for_exit(test, 1).stdout)
        self.assertEqual((report["interrupted"], report["errors"]), (True, 0))


class HostedCommands(ControlCase):
    def test_run_in_daemon_that_has_the_site_port(self) -> None:
        self.start_server(f"--nid {A} --nid {C} --nid 192.0.2.11@tcp1 --port 9988 --selftest")
        self.start_server(f"--nid {B} --port 9988 --selftest --control @b")
        self.run_ping(f"--source {C} {B}")
        self.assertIn(C, self.run_ulnet("peer show --control @b").stdout)
        self.run_ping("192.0.2.11@tcp1")
        self.assertIn(f"also sends from {C}", self.run_ulnet(f"doctor --source {A} {B}", 2).stderr)
        sources = f"--source {A} --source {C}"
        self.assertTrue(
            json.loads(self.run_ulnet(f"doctor --json {sources} {B}").stdout)["healthy"])
        self.assertIn("error", json.loads(
            self.run_ulnet(f"fs df --json --timeout 0.3 {sources} {B}:/none", 1).stdout))
        report_path = self.make_directory() / "report.html"
        tests = [
            self.start_ulnet(
                f"selftest read {sources} --to {B} --seconds 0.3 --report {report_path}"),
            self.start_ulnet(f"selftest read {sources} --to {A} --seconds 0.3 --check full")]
        for test in tests:
            self.wait_for_exit(test)
        self.assertIn(B, report_path.read_text())
        self.assertGreater(self.get_counter("recv_length"), 1 << 20)

    def test_run_in_daemon_on_tcp_only_for_its_privilege(self) -> None:
        self.start_server(f"--nid {A}")
        self.start_server(f"--nid {B} --control @b")
        self.run_ping(f"--source {A} {B}")
        self.assertEqual(self.get_counter("recv_count"), 0)
        self.run_ping(f"--source {A} {B}", wrapper=UNPRIVILEGED)
        self.assertGreater(self.get_counter("recv_count"), 0)

    def test_rejects_conflicting_flags(self) -> None:
        path = self.write_files("options lnet accept_port=9988\n")
        self.start_server(f"--nid {A} --config {path}")
        self.run_ping(f"--control @ulnet --source {A} --config {path} --port 9988 {A}")
        for arguments, expected in (
                (f"ping --source {A} --port 988 {B}", "accept_port is 9988"),
                (f"ping --source {A} --route tcp1={B} {B}1", "no route tcp1="),
                (f"ping --control @ulnet --source {C} {B}", f"not have {C}"),
                (f"selftest ping --source {A} --workers 3 --to {B}", "1 workers")):
            self.assertIn(expected, self.run_ulnet(arguments, 2).stderr)

    def test_client_disconnect_or_daemon_stop_cancels_command(self) -> None:
        server = self.start_server(f"--nid {A}")
        peer = self.start_server(f"--nid {B} --selftest --control @b")
        assert peer.stderr
        for stopped_server in (None, server):
            test = self.start_ulnet(f"selftest ping --control @ulnet --to {B} --seconds 999")
            next(line for line in peer.stderr if "started" in line)
            stopped_server.terminate() if stopped_server else test.kill()
            next(line for line in peer.stderr if "session" in line)
            self.wait_for_exit(test, 1 if stopped_server else -signal.SIGKILL)
        self.wait_for_exit(server)


class ControlSocket(ControlCase):
    def test_is_created_replaced_and_removed(self) -> None:
        path = self.make_directory() / "control"
        self.assertIn("cannot connect to control",
                      self.run_ulnet(f"list_nids --control {path}", 1).stderr)
        killed_server = self.start_server(f"--nid {A} --control {path}")
        self.assertIn("in use", self.run_ulnet(f"serve --nid {B} --control {path}", 1).stderr)
        killed_server.kill()
        killed_server.wait()
        server = self.start_server(f"--nid {B} --control {path}")
        self.assertEqual(
            self.run_ulnet("list_nids", wrapper=("env", f"ULNET_CONTROL={path}")).stdout,
            B + "\n")
        server.terminate()
        self.wait_for_exit(server)
        self.assertFalse(path.exists())
        path.write_text("original")
        self.run_ulnet(f"serve --nid {B} --control {path}", 1)
        self.assertEqual(path.read_text(), "original")

    def test_returns_error_for_malformed_request(self) -> None:
        self.start_server(f"--nid {A}")
        for request, expected in (
                (encode_frame(b"?"), b"malformed"),
                (b"w\xff\xff\xff\xff", b"malformed"),
                (encode_command(b"serve"), b"unknown command 'serve'"),
                (encode_command(b"import " + self.write_files("").encode()), b"was not sent")):
            with socket.socket(socket.AF_UNIX) as client:
                client.settimeout(TIMEOUT_SECONDS)
                client.connect("\0ulnet")
                client.sendall(request)
                self.assertIn(expected, client.makefile("rb").read())
        self.assertEqual(self.list_nids(), [A])

    def test_restricts_changes_to_root_and_owner(self) -> None:
        owner, other_user = self.make_user_wrappers(4001, 4002)
        directory = self.make_directory()
        directory.chmod(0o777)
        control = f"--control {directory}/control"
        server = self.start_server(f"--nid {A} --port 9988 {control}", owner)

        for arguments in ("net show -v 4", "stats show", "list_nids", f"export {directory}/saved"):
            self.run_ulnet(f"{arguments} {control}", 0, other_user)
        self.assertEqual(os.stat(directory / "saved").st_uid, 4002)
        for arguments in ("set routing 1", "stats reset", f"net del --nid {A}", f"ping {A}",
                          f"discover {B}", "stacks", f"import {directory}/saved"):
            self.assertIn("only root and user 4001",
                          self.run_ulnet(f"{arguments} {control}", 1, other_user).stderr)
        self.run_ulnet(f"set discovery 0 {control}", 0, owner)
        self.apply_change(f"set discovery 1 {control}")
        server.terminate()
        self.assertRegex(self.wait_for_exit(server).stderr, "user 4001 ran: set discovery 0")

        self.start_server(f"--nid {A} --port 9988", other_user)
        self.assertIn("belongs to user 4002", self.run_ulnet("export", 1).stderr)
        self.run_ulnet("export --control @ulnet")

    def test_does_not_treat_unmapped_user_as_owner(self) -> None:
        self.start_server(f"--nid {A} --port 9988", ["unshare", "--map-user=65534"])
        self.assertEqual(self.list_nids(), [A])
        self.assertIn("only root may", self.run_ulnet("set routing 1", 1).stderr)


if __name__ == "__main__":
    main(keep_users=True)
