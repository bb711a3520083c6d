"""Parsing of configuration files, mostly through `ulnet config show`."""

import json
from pathlib import Path
from typing import Any

import yaml

from .case import ProgramCase, main

SAMPLES = sorted((Path(__file__).parents[1] / "data" / "configs").glob("*.conf"))
HOST = "--host eth0=192.0.2.7 --host ib0=198.51.100.7"
NET = "net:\n  - net type: tcp\n    local NI(s):\n      - interfaces:\n          0: eth0\n"


class ConfigCase(ProgramCase):
    def parse_config(self, *contents: str | bytes, host: str = HOST) -> Any:
        return json.loads(
            self.run_ulnet(f"config show --json {host} {self.write_files(*contents)}").stdout)

    def get_parse_error(self, content: str | bytes) -> str:
        result = self.run_ulnet(f"config show {HOST} {self.write_files(content)}", 1)
        self.assertEqual(result.stdout, "")
        return result.stderr


class SampleFiles(ConfigCase):
    def test_match_expected_json_in_each_encoding(self) -> None:
        self.assertTrue(SAMPLES)
        for sample in SAMPLES:
            expected = json.loads(sample.with_suffix(".expected.json").read_text())
            host = " ".join(f"--host {name}={address}"
                            for name, address in expected.pop("host", {}).items())
            text = sample.read_text()
            converted = self.run_ulnet(
                f"config show {host or '--host lo=127.0.0.1'} {sample}").stdout
            for variant, content in {
                    "unchanged": text.encode(),
                    "CRLF and BOM": text.replace("\n", "\r\n").encode("utf-8-sig"),
                    "UTF-16": text.encode("utf-16"),
                    "trailing spaces": ("# été\n\n" + text.replace("\n", " \n")).encode(),
                    "no-break spaces": text.replace(" ", "\u00a0").encode(),
                    "converted": converted.encode()}.items():
                with self.subTest(sample.name, variant=variant):
                    self.assertEqual(self.parse_config(content, host=host), expected)


class Grammar(ConfigCase):
    def test_merges_files_of_different_formats(self) -> None:
        summary = self.parse_config("o2ib: { gateway: 192.0.2.1@tcp }\n", NET,
                                    "options lnet routes='tcp9 192.0.2.2@tcp' forwarding=enabled\n")
        self.assertEqual(summary["nets"], [{"net": "tcp", "interfaces": ["eth0"]}])
        self.assertEqual([route["net"] for route in summary["routes"]], ["o2ib", "tcp9"])
        self.assertTrue(summary["routing"])

    def test_anchors_merges_flow_style_and_documents(self) -> None:
        summary = self.parse_config(
            "route:\n  - &a {net: tcp1, gateway: 192.0.2.1@tcp, hop: 2}\n  - <<: *a\n"
            "    net: tcp2\n---\nroute: [{net: tcp3, gateway: '2001:db8::1@tcp'}]\n")
        self.assertEqual([(r["net"], r["gateway"], r["hops"]) for r in summary["routes"]],
                         [("tcp1", "192.0.2.1@tcp", 2), ("tcp2", "192.0.2.1@tcp", 2),
                          ("tcp3", "2001:db8::1@tcp", -1)])

    def test_converts_or_reports_module_options(self) -> None:
        result = self.run_ulnet(f"config show {HOST} " + self.write_files(
            "options lnet lnet_peer_discovery_disabled=1 accept_port=6988 lnet_retry_count=3\n"
            "options ksocklnd peer_credits=32 nagle=1\n"))
        for line in ("0: eth0", "discovery: 0", "peer_credits: 32", "retry_count: 3",
                     "#   options lnet accept_port=6988"):
            self.assertIn(line, result.stdout)
        self.assertIn("does not use lnet lnet_retry_count (line 1), ksocklnd nagle (line 2)",
                      result.stderr)

    def test_parses_octal_and_hexadecimal_numbers(self) -> None:
        output = self.run_ulnet(f"config show {HOST} " + self.write_files(
            "options ksocklnd peer_credits=010 credits=0x100 conns_per_peer=10\n")).stdout
        self.assertRegex(output, r"peer_credits: 8\s+credits: 256\s.*\s+conns_per_peer: 10\s")

    def test_reads_module_parameters_from_extension_comments(self) -> None:
        extension = "#ulnet> ulnet:\n#ulnet>   lnet:\n#ulnet>     accept_port: %s\n"
        self.assertIn("#   options lnet accept_port=9988", self.run_ulnet(
            f"config show {HOST} {self.write_files(NET + extension % 9988)}").stdout)
        self.assertIn(":8: accept_port must be", self.get_parse_error(NET + extension % "x"))

    def test_route_fields_need_no_commas(self) -> None:
        for fields in ("gateway: 2001:db8::9@tcp priority: 3", "gateway:2001:db8::9@tcp,priority:3",
                       "priority : 3\tgateway :2001:db8::9", "gateway 2001:db8::9 x: 1 priority 3"):
            self.assertEqual(
                self.parse_config(f"tcp2: {{ {fields} }}\n")["routes"],
                [{"net": "tcp2", "gateway": "2001:db8::9@tcp", "hops": 1, "priority": 3}], fields)
        self.assertIn('hop must be an integer from 1 to 255, got "1 2"',
                      self.get_parse_error("tcp2: { gateway: 192.0.2.9 hop: 1 2 }\n"))

    def test_map_on_demand_is_a_boolean_or_a_number(self) -> None:
        for text, expected in (("false", 0), ("True", 1), ("256", 256)):
            path = self.write_files(
                f"net: [{{net type: o2ib, lnd tunables: {{map_on_demand: {text}}}}}]\n")
            self.assertIn(f"map_on_demand: {expected}\n",
                          self.run_ulnet(f"config show {HOST} {path}").stdout)

    def test_warns_about_ignored_entries(self) -> None:
        route = "- {net: tcp1, gateway: 192.0.2.1@tcp, priority: %d}\n"
        for content, expected in (
                ("route:\n" + route % 1 + route % 1 + route % 2, ":4: route tcp1="),
                ("ip2nets: [{net-spec: tcp, ip-range: 10.*.*.*}]", ":1: no ip2nets rule")):
            (line,) = self.run_ulnet(
                f"config show {HOST} {self.write_files(content)}").stderr.splitlines()
            self.assertIn(expected, line)

    def test_errors_include_file_line_and_cause(self) -> None:
        for content, expected in (
                (NET + "route:\n  - net: tcp1\n", r':7: missing required key "gateway"'),
                (NET + "route:\n  - net: udp\n    gateway: 1.2.3.4\n", r':7: "udp" is not a net'),
                (NET + "global:\n  discovery: 7\n", r":7: discovery must be .* from 0 to 1"),
                ("net:\n\t- net type: tcp\n", r":2: invalid YAML.*not tabs"),
                ("\noptions lnet networks=tcp(eth0\n", r":2: invalid networks entry .*; use NET"),
                ('options lnet routes="tcp1 1.2.3.4\n', r':1: unterminated " quote'),
                ('options lnet ip2nets="tcp 10.*.*.*"\n', r":1: no ip2nets rule matches"),
                ("tcp1: { gateway: 1.2.3.4 }\ntcp2: { hop: 1 }\n", r":2: .* has no gateway"),
                ("Dear administrator,\n", r":1: unknown file format"),
                ("\x7fELF\0", r": the file is not text")):
            with self.subTest(content):
                self.assertRegex(self.get_parse_error(content), r"/0\.conf" + expected)

    def test_replaces_control_characters_in_file_name(self) -> None:
        self.assertIn("?[2J.conf: No such", self.run_ulnet("config show \x1b[2J.conf", 1).stderr)


class NodeStartup(ConfigCase):
    def test_reads_nets_port_and_routes_from_files(self) -> None:
        port = "--config " + self.write_files("options lnet accept_port=6988 networks=tcp1(lo)\n")
        self.start_server(f"{port} --nid 127.0.0.2@tcp1 --nid 127.0.0.2@tcp2 --routing")
        remote_config = self.write_files(
            "net: [{net type: tcp2, local NI(s): [{nid: 127.0.0.3@tcp2}]}]\n")
        self.start_server(f"--config {remote_config} --port 6988 --route tcp1=127.0.0.2@tcp2")
        routes = self.write_files("tcp2: { gateway: 127.0.0.2@tcp1 }\n")
        self.run_ping(f"{port} --config {routes} 127.0.0.3@tcp2")
        self.assertIn("port 6989",
                      self.run_ping(f"--port 6989 {port} 127.0.0.2@tcp1", 1)[0]["error"])

    def test_warns_about_ignored_settings_and_nets(self) -> None:
        path = self.write_files('options lnet networks="tcp(lo),gni(lo)" lnet_retry_count=1\n')
        server = self.start_server(f"--config {path}")
        self.assertIn("lnet_retry_count", self.run_ulnet(f"ping --config {path} 0@lo").stderr)
        server.terminate()
        self.assertRegex(self.wait_for_exit(server).stderr,
                         "lnet_retry_count.*\n.*no driver.*: gni")

    def test_logs_an_interface_without_an_address(self) -> None:
        path = self.write_files(NET)
        server = self.start_ulnet(f"serve --config {path}")
        assert server.stderr
        self.assertIn(f"{path}:5: net tcp: this host has no interface eth0",
                      server.stderr.readline())

    def test_fails_on_invalid_file(self) -> None:
        path = self.write_files("net: [")
        self.assertIn(f"{path}:2: invalid YAML", self.run_ulnet(f"serve --config {path}", 2).stderr)


class NetCredits(ConfigCase):
    """Credits are given as (peer_credits, credits) by net."""

    NETS = ("net:\n"
            "- {net type: tcp, nid: 127.0.0.2@tcp, tunables: {peer_credits: 32, credits: 512}}\n"
            "- {net type: tcp1, nid: 127.0.0.2@tcp1, tunables: {peer_credits: 4}}\n"
            "- {net type: tcp2, nid: 127.0.0.2@tcp2}\n")
    EXPECTED = {"tcp": (32, 512), "tcp1": (4, 256), "tcp2": (8, 256)}

    def get_credits(self, command: str = "net show -v") -> dict[str, tuple[int, int]]:
        nets = yaml.safe_load(self.run_ulnet(command).stdout)["net"]
        tunables = {net["net type"]: net["local NI(s)"][0]["tunables"] for net in nets}
        return {net: (values["peer_credits"], values["credits"])
                for net, values in tunables.items() if net != "lo"}

    def test_each_net_uses_its_own_values(self) -> None:
        server = self.start_server(f"--config {self.write_files(self.NETS)}")
        self.assertEqual(self.get_credits(), self.EXPECTED)
        for host, (net, (peer_credits, _)) in enumerate(self.EXPECTED.items(), 3):
            peer_nid = f"127.0.0.{host}@{net}"
            self.start_server(f"--nid {peer_nid} --control @{net}")
            self.run_ping(f"--control @ulnet --source 127.0.0.2@{net} {peer_nid}")
            (peer,) = yaml.safe_load(
                self.run_ulnet(f"peer show -v --nid {peer_nid}").stdout)["peer"]
            self.assertEqual(peer["peer ni"][0]["max_ni_tx_credits"], peer_credits)
        server.terminate()
        self.assertNotIn("differs", self.wait_for_exit(server).stderr)

    def test_exports_preserve_them(self) -> None:
        contents = self.NETS
        for command in ("export", "export --backup", "net show -v"):
            server = self.start_server(f"--config {self.write_files(contents)}")
            self.assertEqual(self.get_credits(command), self.EXPECTED)
            contents = self.run_ulnet(command).stdout
            self.assertNotIn("cannot change",
                             self.run_ulnet(f"import {self.write_files(contents)}").stderr)
            server.terminate()
            self.wait_for_exit(server)

    def test_module_parameters_are_the_defaults(self) -> None:
        module, nets = self.write_files("options ksocklnd peer_credits=16\n", self.NETS).split()
        self.start_server(f"--config {module} --config {nets}")
        self.run_ulnet("net add --nid 127.0.0.2@tcp3")
        self.assertEqual(self.get_credits(), self.EXPECTED | {"tcp2": (16, 256), "tcp3": (16, 256)})

    def test_module_parameters_do_not_affect_the_other_driver(self) -> None:
        path = self.write_files('options lnet networks="tcp(lo),o2ib(lo)"\n'
                                "options ko2iblnd peer_credits=64 credits=1024\n")
        self.start_server(f"--config {path} --nid 127.0.0.2@tcp")
        self.assertEqual(self.get_credits(), {"tcp": (8, 256)})

    def test_reports_a_difference_from_the_running_node(self) -> None:
        self.start_server(f"--config {self.write_files(self.NETS)}")
        path = self.write_files(self.NETS.replace("peer_credits: 4", "peer_credits: 32"))
        expected = "ksocklnd peer_credits on net tcp1 is 4, but 32 is requested"
        self.assertIn(expected, self.run_ulnet(f"import {path}").stderr)
        self.assertIn(expected, self.run_ulnet(
            f"ping --config {path} --control @ulnet 127.0.0.2@tcp", 2).stderr)
        self.assertIn("queue depth is 8, but 16 is requested", self.run_ulnet(
            "ping --o2ib-queue-depth 16 --control @ulnet 127.0.0.2@tcp", 2).stderr)
        self.assertEqual(self.get_credits(), self.EXPECTED)

    def test_warns_only_about_node_wide_settings(self) -> None:
        net = ("- {net type: o2ib%d, interfaces: ib0,"
               " tunables: {peer_credits: %d, credits: %d, peer_buffer_credits: %d}}\n")
        path = self.write_files("net:\n" + net % (1, 8, 256, 10) + net % (2, 32, 512, 20))
        buffer_note, depth_note = self.run_ulnet(f"config show {HOST} {path}").stderr.splitlines()
        self.assertIn("peer_buffer_credits differs between nets (10, 20)", buffer_note)
        self.assertIn("the o2ib queue depth differs between nets (8, 32)", depth_note)


class Limits(ConfigCase):
    def test_parses_10000_peers(self) -> None:
        peers = "".join(f"- primary nid: 10.1.{n >> 8}.{n & 255}@tcp\n  peer ni:\n"
                        f"  - nid: 10.2.{n >> 8}.{n & 255}@tcp\n" for n in range(10_000))
        summary = self.parse_config(f"peer:\n{peers}route:\n- net: o2ib\n"
                                    "  gateway: 10.3.[1-4].[1-250]@tcp\n")
        self.assertEqual((len(summary["peers"]), len(summary["routes"])), (10_000, 1000))

    def test_parses_rule_with_many_interfaces_and_ranges(self) -> None:
        summary = self.parse_config(
            f"ip2nets:\n- net-spec: tcp\n  interfaces: {'eth0,' * 300_000}\n"
            f"  ip-range: [{'10.0.0.1, ' * 20_000}192.0.2.*]\n")
        self.assertEqual(summary["nets"], [{"net": "tcp", "interfaces": ["eth0"]}])

    def test_rejects_oversized_input(self) -> None:
        alias_expansion = "a0: &a0 [x]\n" + "".join(
            f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12))
        for content, expected in (
                (alias_expansion, "values after alias expansion"),
                ("net: " + "[" * 100_000, "nesting exceeds 32 levels"),
                ("route:\n- {net: tcp1, gateway: '10.*.*.*@tcp'}\n", "more than 1000000"),
                ('options lnet routes="tcp[1-2000] 10.0.[1-99].[1-99]@tcp"', "more than 1000000")):
            with self.subTest(expected):
                self.assertIn(expected, self.get_parse_error(content))
        self.assertIn("limit of 64 MiB", self.run_ulnet("config show /dev/zero", 1).stderr)


if __name__ == "__main__":
    main()
