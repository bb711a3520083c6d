"""No reader, blocked output, signal, user or hosted command stops `serve` or delays its exit."""

import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import yaml

from .case import TIMEOUT_SECONDS, Program, ProgramCase, encode_command, main

A, B, C = (f"127.0.0.{host}@tcp" for host in (2, 3, 4))
ROUTER = f"--routing --nid {A} --nid {A}1"
# Less than the 30 s for which the node waits for a reader that delays nobody.
SHORT_TIMEOUT_SECONDS = 25
DEFAULT_SIGHUP = ("env", "--default-signal=HUP")  # The tests may run under nohup.


def redirect(redirections: str) -> tuple[str, ...]:
    return ("sh", "-c", f'exec "$@" {redirections}', "sh")


def get_memory_bytes(process: Program, field: str) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) << 10


def count_descriptors(process: Program) -> int:
    return len(os.listdir(f"/proc/{process.pid}/fd"))


class DaemonCase(ProgramCase):
    def stop_server(self, server: Program) -> None:
        server.terminate()
        self.assertEqual(server.wait(SHORT_TIMEOUT_SECONDS), 0)

    def start_server_with_peers(self, peer_count: int) -> Program:
        peers = "".join(f"  - primary nid: 10.0.{index >> 8}.{index & 255}@tcp\n"
                        for index in range(peer_count))
        return self.start_server(f"--nid {A} --config " + self.write_files("peer:\n" + peers))


class Output(DaemonCase):
    def test_router_drains_and_exits_with_full_pipe(self) -> None:
        read_fd, write_fd = os.pipe()
        self.enterContext(open(read_fd, "rb"))
        with open(write_fd, "wb", buffering=0) as pipe:
            pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
            router = self.enterContext(subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", self.program, "serve", *ROUTER.split()],
                stdout=pipe, stderr=pipe, text=True))
        self.addCleanup(router.kill)
        self.wait_for_control_socket()
        self.run_ulnet("stats reset")
        self.stop_server(router)

    def test_unwritable_streams_do_not_change_exit_status(self) -> None:
        self.run_ulnet(f"ping {A}", 1, redirect("2>/dev/full"))
        self.run_ulnet("list_nids", 1, redirect("2>/dev/full"))
        server = self.start_ulnet(f"serve {ROUTER}", redirect(">/dev/full 2>&1"))
        self.wait_for_control_socket()
        self.stop_server(server)

    def test_sockets_do_not_replace_closed_streams(self) -> None:
        server = self.start_ulnet(f"serve --nid {A}", redirect("<&- >&- 2>&-"))
        self.wait_for_control_socket()
        for descriptor in range(3):
            self.assertEqual(os.readlink(f"/proc/{server.pid}/fd/{descriptor}"), "/")
        self.stop_server(server)

    def test_full_systemd_queue_does_not_delay_drain(self) -> None:
        systemd, sender = (self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                           for _ in range(2))
        systemd.bind("\0systemd")
        with contextlib.suppress(BlockingIOError):
            while True:
                sender.sendto(b"other message", socket.MSG_DONTWAIT, "\0systemd")
        router = self.start_server(ROUTER, ("env", "NOTIFY_SOCKET=@systemd"))
        router.terminate()
        self.assertIn("drained", router.communicate(timeout=15)[0])


class Signals(DaemonCase):
    def test_router_ignores_sighup(self) -> None:
        router = self.start_server(ROUTER, DEFAULT_SIGHUP)
        router.send_signal(signal.SIGHUP)
        self.run_ping(A)
        router.terminate()
        self.assertIn("drained", self.wait_for_exit(router).stdout)

    def test_repeated_signal_ends_selftest_session(self) -> None:
        peer = self.start_server(f"--nid {A} --selftest")
        assert peer.stderr
        test = self.start_ulnet(f"selftest ping --to {A} --seconds 999")
        next(line for line in peer.stderr if "started" in line)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            test.send_signal(signal_number)
        self.wait_for_exit(test, 1)
        peer.terminate()
        self.assertRegex(peer.stderr.read(), "session.*ended")

    def test_only_a_later_signal_abandons_a_command(self) -> None:
        # With its node suspended, a hosted command cannot complete.
        server = self.start_server(f"--nid {A}")
        listener = self.enterContext(socket.create_server(("127.0.0.3", 988)))
        listener.settimeout(TIMEOUT_SECONDS)
        for last_delay, status in ((0, 1), (1.3, 128 + signal.SIGHUP)):
            ping = self.start_ulnet(f"ping --control @ulnet --timeout 999 {B}", DEFAULT_SIGHUP)
            self.enterContext(listener.accept()[0])
            server.send_signal(signal.SIGSTOP)
            ping.send_signal(signal.SIGHUP)
            time.sleep(0.05 + last_delay)
            ping.terminate()
            if last_delay:
                self.wait_until(lambda: ping.terminate() or ping.poll() is not None)
            server.send_signal(signal.SIGCONT)
            self.wait_for_exit(ping, status)


class Readers(DaemonCase):
    def connect_stopped_reader(self) -> None:
        reader = self.enterContext(socket.socket(socket.AF_UNIX))
        reader.settimeout(SHORT_TIMEOUT_SECONDS)
        reader.connect("\0ulnet")
        reader.sendall(encode_command(b"peer show -v --json"))
        self.assertEqual(reader.recv(1), b"O")

    def test_stopped_readers_delay_neither_other_readers_nor_exit(self) -> None:
        server = self.start_server_with_peers(1000)
        for _ in range(3):
            self.connect_stopped_reader()
        self.assertEqual(self.run_ulnet("list_nids").stdout, A + "\n")
        self.connect_stopped_reader()
        self.stop_server(server)
        self.assertNotIn("has not stopped", self.wait_for_exit(server).stderr)

    def test_long_lists_are_valid_in_both_formats(self) -> None:
        self.start_server_with_peers(129)
        for command in ("peer show -v", "peer list", "route show", "export", "export --backup"):
            text = self.run_ulnet(f"{command} --json").stdout
            self.assertEqual(text, json.dumps(json.loads(text), indent=2) + "\n")
            self.assertEqual(json.dumps(yaml.safe_load(self.run_ulnet(command).stdout)),
                             json.dumps(json.loads(text.replace("[]", "null"))))
        self.assertEqual(len(json.loads(text)["peer"]), 129)

    def test_memory_is_not_proportional_to_the_reply(self) -> None:
        if self.has_sanitizer():
            self.skipTest("a sanitizer retains freed memory")
        server = self.start_server_with_peers(10000)
        initial_bytes = get_memory_bytes(server, "VmHWM")
        reply_bytes = len(self.run_ulnet("peer show -v --json").stdout)
        self.assertLess(get_memory_bytes(server, "VmHWM") - initial_bytes, reply_bytes)


class HostedCommands(DaemonCase):
    def test_selftest_is_limited_to_the_memory_for_commands(self) -> None:
        self.start_server(f"--nid {A} --selftest --selftest-memory 16M")
        test = f"selftest read --control @ulnet --to {A} --check simple --seconds 0.05"
        self.assertIn("needs 20 MiB inside `ulnet serve`, which has 16 MiB",
                      self.run_ulnet(f"{test} --concurrency 20", 1).stderr)
        for _ in range(2):
            self.run_ulnet(f"{test} --concurrency 9")

    def test_ping_of_silent_hosts_releases_descriptors(self) -> None:
        server = self.start_server("--nid 192.0.2.11@tcp --log-level warning",
                                   ("prlimit", "--nofile=128"))
        initial_count = count_descriptors(server)
        rows = self.run_ping("--control @ulnet --timeout 0.05 203.0.113.[1-150]@tcp", 1)
        self.assertEqual([row for row in rows if "open files" in row["error"]], [])
        self.assertLess(count_descriptors(server), initial_count + 5)

    def test_range_ping_leaves_descriptors_for_peers(self) -> None:
        self.start_server(f"--nid {A}", ("prlimit", "--nofile=64"))
        self.start_server("--nid 127.0.1.[1-70]@tcp --control @peers")
        rows = self.run_ping("--control @ulnet 127.0.1.[1-70]@tcp", 1)
        self.assertNotIn("error", rows[0])
        self.assertIn("raise RLIMIT_NOFILE", rows[-1]["error"])
        self.run_ping(f"--source {C} {A}")


class OtherUsers(DaemonCase):
    def setUp(self) -> None:
        self.first_user, self.second_user = self.make_user_wrappers(4001, 4002)

    def test_cannot_take_the_default_control_socket_from_root(self) -> None:
        servers = [self.start_server(f"--nid {nid} --port 9988 {flags}", self.first_user)
                   for nid, flags in ((B, ""), (C, "--control @ulnet/control/0"))]
        self.start_server(f"--nid {A}")
        for user in ((), self.second_user):
            self.assertEqual(self.run_ulnet("list_nids", 0, user).stdout, A + "\n")
        self.assertEqual(self.run_ulnet("list_nids", 0, self.first_user).stdout, B + "\n")
        self.stop_server(servers[0])
        self.start_server("--nid 127.0.0.5@tcp")
        self.assertEqual(self.run_ulnet("list_nids").stdout, A + "\n")

    def test_idle_connections_take_few_descriptors_and_little_memory(self) -> None:
        server = self.start_server(f"--nid {A}", ("prlimit", "--nofile=256"))
        initial_bytes = get_memory_bytes(server, "VmData")
        os.seteuid(4001)
        try:
            for _ in range(200):
                self.enterContext(socket.socket(socket.AF_UNIX)).connect("\0ulnet")
        finally:
            os.seteuid(0)
        self.run_ulnet("stats reset")
        self.assertLess(count_descriptors(server), 64)
        if not self.has_sanitizer():
            self.assertLess(get_memory_bytes(server, "VmData") - initial_bytes, 64 << 20)
        self.stop_server(server)


if __name__ == "__main__":
    main(keep_users=True)
