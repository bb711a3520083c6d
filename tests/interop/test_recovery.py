"""Status queries change nothing on a target, even one that waits for its clients to recover."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from tests.guest import Guest

from .case import InteropCase, parse_report
from .file_system import KernelClient, ZfsFileSystem
from .lustre import KernelNode

QUERIES = ["fs check", "fs df", "doctor"]


class Recovery(InteropCase):
    """Tests run in name order: the MDT restarts last, because it then connects to the OST."""

    fs: ClassVar[ZfsFileSystem]
    client_slots: ClassVar[set[str]]

    @classmethod
    def get_unsupported_reason(cls) -> str | None:
        return None if cls.lustre.has_module("osd_zfs") else "restarting a target needs osd_zfs.ko"

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.fs = cls.enterClassContext(
            ZfsFileSystem(cls.kernel, cls.kernel.add_net("tcp"), ost_count=1))
        # A client on the servers' node takes no part in recovery. This one never unmounts.
        with Guest(cls.network) as guest:
            node = KernelNode(guest, cls.lustre)
            node.add_net("tcp")
            client = KernelClient(node, cls.fs.source)
            with cls.record_new_slots() as cls.client_slots:
                client.mount()
                guest.check(f"dd if=/dev/zero of={client.mount_point}/file count=1 conv=fsync")
            client.release_locks()

    @classmethod
    @contextmanager
    def record_new_slots(cls) -> Iterator[set[str]]:
        """Yields a set that afterwards has one log line per target that took a last_rcvd slot."""
        lines: set[str] = set()
        cls.fs.run_lctl("set_param debug=info debug_mb=64")
        cls.fs.run_lctl("clear")
        yield lines
        cls.fs.run_lctl("set_param debug=0")
        # `lctl debug_kernel` would need a writable /tmp.
        lines.update(cls.kernel.guest.run(
            "rm -f /run/debug; echo /run/debug >/sys/kernel/debug/lnet/dump_kernel && "
            "grep -ao 'demo-[A-Z0-9]*: new client at index' /run/debug").output.splitlines())

    def setUp(self) -> None:
        """The kernel's log is not checked: it has errors about the absent client."""

    def run_query(self, query: str, status: int) -> str:
        result = self.host.run(self.make_command(f"{query} --timeout 30 --json {self.fs.source}"))
        self.assertEqual(result.status, status, result.output)
        return result.output

    def assert_queries_do_not_start_recovery(self, target: str) -> None:
        self.fs.restart_target(target)
        self.assertEqual(self.fs.read_recovery_status(target), "WAITING_FOR_CLIENTS")
        for query in QUERIES:
            output = self.run_query(query, 1)
            self.assertEqual(self.fs.read_recovery_status(target), "WAITING_FOR_CLIENTS", query)
            if query != "doctor":
                statuses = {row["uuid"]: row["status"] for row in parse_report(output)["targets"]}
                self.assertEqual(statuses[f"demo-{target}_UUID"], "recovering", output)

    def test_1_queries_take_no_last_rcvd_slot(self) -> None:
        self.assertEqual(len(self.client_slots), 2)  # shows that the debug log has new slots
        with self.record_new_slots() as slots:
            for query in QUERIES:
                self.run_query(query, 0)
        self.assertEqual(slots, set())

    def test_2_restarted_ost_keeps_waiting_for_clients(self) -> None:
        # The MDT is also a client of the OST, and would start the recovery timer.
        self.fs.run_lctl("--device demo-OST0000-osc-MDT0000 deactivate")
        self.assert_queries_do_not_start_recovery("OST0000")

    def test_3_restarted_mdt_keeps_waiting_for_clients(self) -> None:
        self.assert_queries_do_not_start_recovery("MDT0000")
