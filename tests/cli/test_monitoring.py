"""Metrics, health probes, logging and systemd notifications."""

import contextlib
import http.client
import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

from .case import TIMEOUT_SECONDS, ProgramCase, main

A, B, C = (f"127.0.0.{host}@tcp" for host in (2, 3, 4))
HTTP_ADDRESS = ("127.0.0.1", 9169)
METRICS = "--metrics 127.0.0.1:9169"
LUSTRE_LABELS = 'component="lnet",target="lnet"'


def fetch_url(path: str, method: str = "GET", body: bytes | None = None,
              host: str = HTTP_ADDRESS[0]) -> tuple[int, str]:
    connection = http.client.HTTPConnection(host, HTTP_ADDRESS[1], timeout=TIMEOUT_SECONDS)
    try:
        connection.request(method, path, body)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def get_series() -> dict[str, float]:
    samples = [line.rsplit(" ", 1)
               for line in fetch_url("/metrics")[1].splitlines() if line[0] != "#"]
    by_name = {name: float(value) for name, value in samples}
    assert len(by_name) == len(samples), "Prometheus rejects duplicate series"
    return by_name


class Metrics(ProgramCase):
    def start_router(self) -> None:
        self.start_server(f"--nid {A} --nid {A}1 --routing --route tcp2={C} --workers 2 {METRICS}")
        self.start_server(f"--nid {B}1 --route tcp={A}1")
        self.run_ping(f"--route tcp1={A} {B}1")
        self.wait_until(lambda: get_series().get(f'ulnet_rail_up{{nid="{A}",peer="{C}"}}') == 0)

    def test_reflect_node_state(self) -> None:
        self.start_router()
        samples = get_series()
        self.assertGreaterEqual(samples[f"lustre_route_count_total{{{LUSTRE_LABELS}}}"], 4)
        self.assertGreater(samples[f'lustre_send_count_total{{{LUSTRE_LABELS},nid="{A}1"}}'], 0)
        self.assertEqual(samples[f'ulnet_route_up{{net="tcp2",gateway="{C}"}}'], 0)
        self.assertEqual(samples[f'ulnet_interface_credits{{nid="{A}"}}'], 256)
        self.assertGreater(samples['ulnet_router_buffers_most_in_use{pool="small"}'], 0)
        self.start_server(f"--nid {C} --nid {C}2 --routing")
        self.wait_until(lambda: get_series()[f'ulnet_route_up{{net="tcp2",gateway="{C}"}}'] == 1)
        self.wait_until(
            lambda: get_series()['ulnet_loop_latency_seconds_count{thread="ulnet-1"}'] > 0)
        for bound in ("1e-05", "0.0001", "0.001", "0.01", "0.1", "1", "+Inf"):
            self.assertIn(f'ulnet_loop_latency_seconds_bucket{{thread="ulnet-1",le="{bound}"}}',
                          get_series())

    def test_pass_promtool(self) -> None:
        if not shutil.which("promtool"):
            self.skipTest("promtool is not installed")
        self.start_router()
        subprocess.run(["promtool", "check", "metrics"], input=fetch_url("/metrics")[1], text=True,
                       check=True)

    def test_tolerate_malformed_requests_and_idle_clients(self) -> None:
        self.start_server(f"--nid {A} {METRICS}")
        for request in (b"\0\r\n\r\n", b"GET / HTTP/1.1\r\nA: ".ljust(8192, b"a")):
            with socket.create_connection(HTTP_ADDRESS, TIMEOUT_SECONDS) as client:
                client.sendall(request)
                self.assertIn(b" 400 ", client.recv(100))
        for _ in range(150):
            self.enterContext(socket.create_connection(HTTP_ADDRESS, TIMEOUT_SECONDS))
        self.assertEqual(fetch_url("/healthz?verbose"), (200, "ok\n"))
        self.assertIn("in use", self.run_ulnet(f"serve --nid {B} {METRICS}", 1).stderr)
        self.assertIn("ADDRESS:PORT", self.run_ulnet(f"serve --nid {B} --metrics 99999", 1).stderr)

    def test_conform_to_http(self) -> None:
        self.start_server(f"--nid {A} {METRICS}")
        self.assertEqual(fetch_url("http://127.0.0.1:9169/healthz"), (200, "ok\n"))
        self.assertEqual(fetch_url("/")[0], 404)
        self.assertEqual(fetch_url("/metrics", "POST", bytes(8 << 20))[0], 405)
        with socket.create_connection(HTTP_ADDRESS, TIMEOUT_SECONDS) as client:
            client.sendall(b"HEAD /metrics HTTP/1.0\r\n\r\n")
            self.assertRegex(client.makefile("rb").read(), rb"(?s)^HTTP/1.1 200 OK\r\n"
                             rb"Date: \w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT\r\n.*\r\n\r\n$")

    def test_empty_address_listens_on_ipv4_and_ipv6(self) -> None:
        self.start_server(f"--nid {A} --metrics :9169")
        for host in ("127.0.0.1", "::1"):
            self.assertEqual(fetch_url("/healthz", host=host)[0], 200)

    def test_node_without_address_is_live_but_not_ready(self) -> None:
        server = self.start_ulnet(f"serve --nid 192.0.2.99@tcp {METRICS}")
        self.wait_for_control_socket()
        self.assertEqual(fetch_url("/healthz")[0], 200)
        self.wait_until(lambda: fetch_url("/readyz") == (503, "no interface is up\n"))
        self.run_ulnet(f"net add --nid {A}")
        self.assertEqual(fetch_url("/readyz")[0], 200)
        server.terminate()
        self.wait_for_exit(server)


class Stalls(ProgramCase):
    def test_are_reported_to_each_monitor_while_all_workers_block(self) -> None:
        def read_notifications() -> list[bytes]:
            messages = []
            try:
                while True:
                    messages.append(systemd.recv(100, socket.MSG_DONTWAIT))
            except BlockingIOError:
                return messages

        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind("\0systemd")
        stall_file = self.make_directory() / "stall"
        preload = Path(self.program).resolve().with_name("libstall-workers.so")
        server = self.start_server(f"--nid {A} --workers 2 --stall-limit 0.3 {METRICS}", (
            "env", f"LD_PRELOAD={preload}", f"STALL={stall_file}", "NOTIFY_SOCKET=@systemd",
            "WATCHDOG_USEC=400000", "ASAN_OPTIONS=verify_asan_link_order=0"))
        self.wait_until(lambda: b"READY=1" in read_notifications())
        for nid in (B, C):  # These addresses map to different workers.
            self.start_server(f"--nid {nid} --control @{nid}")
            self.run_ping(f"--control @{nid} {A}")
        self.wait_until(lambda: b"WATCHDOG=1" in read_notifications())

        stall_file.touch()
        pings = [self.start_ulnet(f"ping --timeout 99 --control @{nid} {A}") for nid in (B, C)]
        stalled = [f'ulnet_thread_stalled{{thread="ulnet-{index}"}}' for index in (0, 1)]
        self.wait_until(lambda: [get_series()[name] for name in stalled] == [1, 1])
        self.assertEqual(get_series()["ulnet_workers_answered"], 0)
        self.assertGreater(get_series()[f'lustre_receive_count_total{{{LUSTRE_LABELS},nid="{A}"}}'],
                           0)
        self.assertRegex(str(fetch_url("/healthz")), r"503, 'thread ulnet-\d has stalled")
        self.assertRegex(self.run_ulnet("stacks").stdout, "(?s)ulnet-0.*Loop::run")
        for arguments in ("net show", "set routing 1", f"ping --control @ulnet {B}"):
            self.assertIn("has stalled", self.run_ulnet(arguments, 1).stderr)
        read_notifications()
        time.sleep(0.4)
        self.assertEqual(read_notifications(), [])

        stall_file.unlink()
        for ping in pings:
            self.wait_for_exit(ping)
        self.wait_until(lambda: b"WATCHDOG=1" in read_notifications())
        self.wait_until(lambda: fetch_url("/healthz")[0] == 200)
        self.assertGreaterEqual(get_series()["ulnet_stalls_total"], 2)
        read_notifications()
        server.terminate()
        self.assertRegex(self.wait_for_exit(server).stderr, "(?s)warning: .*ulnet-0.*Loop::run")
        self.assertIn(b"STOPPING=1\nEXTEND_TIMEOUT_USEC=105000000", read_notifications())


class Systemd(ProgramCase):
    def test_sends_ready_despite_full_socket_queue(self) -> None:
        systemd, other_sender = (self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                                 for _ in range(2))
        systemd.bind("\0busy-systemd")
        systemd.settimeout(TIMEOUT_SECONDS)
        with contextlib.suppress(BlockingIOError):
            while True:
                other_sender.sendto(b"other message", socket.MSG_DONTWAIT, "\0busy-systemd")
        self.start_server(f"--nid {A}", ("env", "NOTIFY_SOCKET=@busy-systemd"))
        time.sleep(0.2)
        self.wait_until(lambda: systemd.recv(100) == b"READY=1")


class Log(ProgramCase):
    def capture_log(self, options: str) -> list[str]:
        server = self.start_server(f"--nid {A} {options}")
        self.run_ping(A)
        self.run_ulnet("import " + self.write_files(""))
        unusual_path = self.make_directory() / "a\x1b[2J\nwarning: b"
        unusual_path.touch()
        subprocess.run([self.program, "import", unusual_path], check=True)
        self.run_ping(f"{A}1", 1)
        server.terminate()
        return self.wait_for_exit(server).stderr.splitlines()

    def test_has_one_line_for_each_event(self) -> None:
        lines = self.capture_log("")
        for line in lines:
            self.assertRegex(line, r"^\d{4}-\d\d-\d\dT[\d:.]{12}Z (info|warning): [ -~]+$")
        self.assertTrue(any(line.endswith(r"a\x1b[2J\x0awarning: b") for line in lines), lines)

    def test_journal_format_has_priority_prefix(self) -> None:
        lines = self.capture_log("--log-level warning --log-format journal")
        self.assertEqual({line[:3] for line in lines}, {"<4>"})

    def test_retries_write_to_full_nonblocking_pipe(self) -> None:
        read_fd, write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.set_blocking(read_fd, True)
        log = self.enterContext(open(read_fd, "rb"))
        with open(write_fd, "wb", buffering=0) as pipe:
            while pipe.write(b"x"):
                pass
            server = self.enterContext(subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", self.program, "serve", "--nid", A],
                stdout=subprocess.PIPE, stderr=pipe))
        self.addCleanup(server.kill)
        assert server.stdout
        server.stdout.readline()
        self.run_ping(A)
        self.assertIn(b": connected", log.readline().lstrip(b"x"))

    def test_rate_limits_peer_triggered_lines(self) -> None:
        server = self.start_server(f"--nid {A}")
        for _ in range(300):
            socket.create_connection(("127.0.0.2", 988), TIMEOUT_SECONDS).close()
        self.run_ping(A)
        server.terminate()
        self.assertIn(len(re.findall("refused", self.wait_for_exit(server).stderr)), range(1, 101))


if __name__ == "__main__":
    main()
