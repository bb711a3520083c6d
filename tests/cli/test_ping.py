"""ulnet ping."""

import re
import socket
import subprocess
import time

from .case import TIMEOUT_SECONDS, UNPRIVILEGED, ProgramCase, main


class Replies(ProgramCase):
    def test_are_printed_in_lnetctl_format(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp1 --nid 127.0.0.3@tcp")
        result = self.run_ulnet("ping 127.0.0.3")
        self.assertEqual(re.sub(r"(round_trip_us:) \d+\.\d\n", r"\1 T\n", result.stdout), """\
ping:
    - primary nid: 127.0.0.2@tcp1
      Multi-Rail: True
      peer ni:
        - nid: 127.0.0.2@tcp1
        - nid: 127.0.0.3@tcp
      round_trip_us: T
""")
        self.assertEqual(result.stderr, "")

    def test_are_printed_as_json(self) -> None:
        self.start_server("--nid 2001:db8::11@tcp --nid 192.0.2.11@tcp")
        (row,) = self.run_ping("--source 2001:db8::12@tcp 2001:db8::11@tcp")
        self.assertGreater(row.pop("round_trip_us"), 0)
        self.assertEqual(row, {"nid": "2001:db8::11@tcp",
                               "primary nid": "2001:db8::11@tcp",
                               "Multi-Rail": True,
                               "peer ni": [{"nid": "2001:db8::11@tcp", "status": "up"},
                                           {"nid": "192.0.2.11@tcp", "status": "up"}]})

    def test_ping_of_local_address(self) -> None:
        self.start_server("--nid 192.0.2.11@tcp")
        self.assertEqual(self.run_ping("192.0.2.11@tcp")[0]["primary nid"], "192.0.2.11@tcp")

    def test_ping_of_loopback_nid_without_server(self) -> None:
        self.assertIn("peer ni:\n        - nid: 0@lo\n", self.run_ulnet("ping 0@lo").stdout)


class Ranges(ProgramCase):
    def test_preserve_order_and_fail_if_any_nid_fails(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp")
        self.start_server("--nid 127.0.0.4@tcp")
        rows = self.run_ping("127.0.0.[4,2-3]@tcp 127.0.0.2@tcp", 1)
        self.assertEqual([(row["nid"], "error" in row) for row in rows],
                         [("127.0.0.4@tcp", False), ("127.0.0.2@tcp", False),
                          ("127.0.0.3@tcp", True)])

        result = self.run_ulnet("ping 127.0.0.[2-3]@tcp", 1)
        self.assertIn("primary nid: 127.0.0.2@tcp", result.stdout)
        self.assertRegex(result.stderr, r'^manage:\n    - ping:\n +errno: -5\n'
                                        r' +descr: "failed to ping 127.0.0.3@tcp: [^\n]+"\n$')

    def test_are_pinged_concurrently(self) -> None:
        start = time.monotonic()
        rows = self.run_ping("--timeout 0.3 --source 192.0.2.11@tcp 203.0.113.[1-200]@tcp", 1)
        self.assertEqual(len(rows), 200)
        self.assertLess(time.monotonic() - start, 200 * 0.3 / 4)

    def test_may_exceed_descriptor_limit(self) -> None:
        self.start_server("--nid 127.0.1.[1-150]@tcp")
        self.assertEqual(len(self.run_ping("127.0.1.[1-150]@tcp", wrapper=("prlimit", "-n64"))),
                         150)


class Failures(ProgramCase):
    """Each error names the failed step and a remedy."""

    def get_ping_error(self, arguments: str, wrapper: tuple[str, ...] = ()) -> str:
        (row,) = self.run_ping(arguments, 1, wrapper)
        return str(row["error"])

    def test_no_route(self) -> None:
        self.assertRegex(self.get_ping_error("198.51.100.1@tcp"),
                         "no IP route to 198.51.100.1.*see `ip route`")

    def test_connect_timeout(self) -> None:
        self.assertRegex(
            self.get_ping_error("--timeout 0.2 --source 192.0.2.11@tcp 203.0.113.1@tcp"),
            "no response to the TCP connect; check the address")

    def test_no_listener(self) -> None:
        self.assertRegex(self.get_ping_error("127.0.0.2@tcp"),
                         "nothing listens on 127.0.0.2 port 988; start LNet")

    def test_source_port_refused(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp")
        self.assertRegex(self.get_ping_error("127.0.0.2@tcp", UNPRIVILEGED),
                         "source port refused.*CAP_NET_BIND_SERVICE")

    def test_wrong_net(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp --accept all")
        self.assertRegex(self.get_ping_error("127.0.0.2@tcp1"), "wrong NID or net.*lctl list_nids")
        self.assertRegex(self.get_ping_error("127.0.0.2@tcp1", UNPRIVILEGED),
                         "wrong NID or net.*the NID at that address is 127.0.0.2@tcp$")

    def test_hello_timeout(self) -> None:
        self.enterContext(socket.create_server(("127.0.0.2", 988)))
        self.assertRegex(self.get_ping_error("--timeout 1 127.0.0.2@tcp"),
                         "the peer sent no hello; check that the listener is LNet")

    def test_source_on_another_net(self) -> None:
        self.assertIn("no route", self.get_ping_error("--source 127.0.0.3@tcp1 127.0.0.2@tcp"))

    def test_interruption(self) -> None:
        listener = self.enterContext(socket.create_server(("127.0.0.2", 988)))
        listener.settimeout(TIMEOUT_SECONDS)
        ping = self.start_ulnet("ping --timeout 1000 127.0.0.2@tcp")
        self.enterContext(listener.accept()[0])
        ping.terminate()
        self.assertIn("cancelled", self.wait_for_exit(ping, 1).stderr)

    def test_unwritable_output(self) -> None:
        with open("/dev/full", "w") as full_device:
            result = subprocess.run([self.program, "ping", "0@lo"], stdout=full_device, text=True,
                                    stderr=subprocess.PIPE)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write", result.stderr)


if __name__ == "__main__":
    main()
