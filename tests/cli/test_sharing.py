"""Many processes on one address."""

import socket
from pathlib import Path

from .case import TIMEOUT_SECONDS, UNPRIVILEGED, ProgramCase, main

SOURCE = "--source 192.0.2.11@tcp"
SERVER = "192.0.2.12@tcp"
TIME_WAIT = "06"


def list_states_of_privileged_connections(source_address: str) -> list[str]:
    """Returns the TCP state of each connection from a source port below 1024."""
    address = socket.inet_aton(source_address)[::-1].hex().upper()
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [row[3] for row in rows if row[1].startswith(address) and int(row[1][9:], 16) < 1024]


class Commands(ProgramCase):
    def test_do_not_wait_for_each_other(self) -> None:
        self.start_server(f"--nid {SERVER}")
        silent_listener = self.enterContext(socket.create_server(("127.0.0.2", 988)))
        silent_listener.settimeout(TIMEOUT_SECONDS)
        blocked = self.start_ulnet(f"ping {SOURCE} --timeout 1000 127.0.0.2@tcp")
        self.enterContext(silent_listener.accept()[0])
        for ping in [self.start_ulnet(f"ping {SOURCE} {SERVER}") for _ in range(4)]:
            self.wait_for_exit(ping)
        self.start_server("--nid 192.0.2.11@tcp --control @elsewhere")
        self.run_ping(f"{SOURCE} {SERVER}")
        self.assertIsNone(blocked.poll())


class SourcePorts(ProgramCase):
    def test_are_not_held_in_time_wait_without_timestamps(self) -> None:
        timestamps = Path("/proc/sys/net/ipv4/tcp_timestamps")
        self.addCleanup(timestamps.write_text, timestamps.read_text())
        timestamps.write_text("0")
        server = self.start_server(f"--nid {SERVER}")
        for _ in range(3):
            self.run_ping(f"--source 127.0.0.77@tcp {SERVER}")
        self.assertNotIn(TIME_WAIT, list_states_of_privileged_connections("127.0.0.77"))
        server.terminate()
        self.assertNotIn("warning", self.wait_for_exit(server).stderr)

    def test_exhaustion_error_names_the_limit(self) -> None:
        self.start_server(f"--nid {SERVER}")
        for port in range(521, 1024):
            self.enterContext(socket.socket()).bind(("127.0.0.78", port))
        (row,) = self.run_ping(f"--source 127.0.0.78@tcp {SERVER}", 1)
        self.assertRegex(row["error"], "no source port below 1024.*about 170 processes")


class Owners(ProgramCase):
    def test_unprivileged_node_does_not_keep_root_off_its_nid(self) -> None:
        self.start_server(f"--nid {SERVER} --port 9988 --control @elsewhere", UNPRIVILEGED)
        self.start_server(f"--nid {SERVER}")
        self.run_ping(f"{SOURCE} {SERVER}")


if __name__ == "__main__":
    main()
