"""ulnet triage."""

import gzip
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tests.cli.case import TIMEOUT_SECONDS, ProgramCase, main
from tests.cli.hang_reports import (LOCK, TRANSFORMS, format_crash_task, format_lock_convoy,
                                    format_soft_lockup, map_lines)

FIXTURES = Path(__file__).parent.parent / "data" / "hangs"
CONVOY = format_lock_convoy([0xfffe, 0x0001, 0xffff, 0xfffd, 0x0000], served=0xfffc,
                            first_served=0xfff9)
SPINNING = "_raw_spin_lock+0x32/0x50"

# By fixture: the report kind, the task count, the stuck task and the lock types.
EXPECTED: dict[str, tuple[str, int, dict[str, Any], list[str]]] = {
    "aarch64-crash": ("backtraces", 2,
                      dict(cpu=0, pid=0, comm="swapper/0", function="arch_cpu_idle"), []),
    "aarch64-soft-lockup": ("soft-lockup", 1, dict(cpu=12, pid=2210, comm="socknal_sd00_01",
                                                   seconds=26, function="lnet_peer_walk"),
                            ["queued"]),
    "hung-tasks": ("hung-task", 2,
                   dict(pid=4410, comm="ls", seconds=120, function="ll_layout_refresh"), ["mutex"]),
    "lbug": ("lbug", 1, dict(pid=3301, comm="ptlrpcd_00_02", function="kiblnd_connect_peer"), []),
    "oops-in-a-lock": ("oops", 1,
                       dict(cpu=2, pid=1800, comm="lnetctl", function="lnet_dyn_del_net"), []),
    "ppc64-hard-lockup": ("hard-lockup", 1,
                          dict(cpu=40, pid=9001, comm="file copier", function="osc_queue_pages"),
                          ["queued"]),
    "rcu-stall-by-nmi": ("rcu-stall", 2,
                         dict(cpu=5, pid=640, comm="kworker/5:1", function="ldlm_resource_walk"),
                         []),
    "service-watchdog": ("service-watchdog", 1,
                         dict(pid=7120, comm="mdt01_004", seconds=200, function="osd_write_lock"),
                         ["rwsem"]),
}


def read_fixture(name: str) -> str:
    return (FIXTURES / f"{name}.txt").read_text()


class TriageCase(ProgramCase):
    def run_triage(self, text: str | bytes, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([self.program, "triage", *arguments], capture_output=True,
                              input=text.encode() if isinstance(text, str) else text,
                              timeout=TIMEOUT_SECONDS)

    def analyze_text(self, text: str | bytes, *arguments: str) -> Any:
        result = self.run_triage(text, "--json", *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)

    def get_lock(self, text: str) -> Any:
        (lock,) = self.analyze_text(text)["locks"]
        return lock

    def get_tickets(self, text: str, *arguments: str) -> list[str]:
        return [bug["ticket"] for bug in self.analyze_text(text, *arguments)["known_bugs"]]

    def write_file(self, content: bytes) -> str:
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "file"
        path.write_bytes(content)
        return str(path)


class Parsing(TriageCase):
    def test_each_report_kind_under_each_transform(self) -> None:
        for name, expected in EXPECTED.items():
            for variant, transform in TRANSFORMS.items():
                with self.subTest(name=name, variant=variant):
                    analysis = self.analyze_text(transform(read_fixture(name)))
                    self.assertEqual((analysis["kind"], analysis["tasks"], analysis["stuck"],
                                      [lock["type"] for lock in analysis["locks"]]), expected)

    def test_convoy_analysis_is_invariant_under_transforms(self) -> None:
        baseline = self.analyze_text(CONVOY)
        for variant, transform in TRANSFORMS.items():
            with self.subTest(variant):
                self.assertEqual(self.analyze_text(transform(CONVOY)), baseline)
        self.assertEqual(self.analyze_text(CONVOY.encode("utf-16")), baseline)

    def test_truncated_report_yields_partial_analysis(self) -> None:
        lines = read_fixture("lbug").splitlines(keepends=True)
        header, stack = self.analyze_text(lines[0]), self.analyze_text("".join(lines[5:]))
        self.assertEqual((header["kind"], header["tasks"], header["stuck"]),
                         ("lbug", 0, dict(pid=3301, function="kiblnd_connect_peer")))
        self.assertEqual((stack["kind"], stack["stuck"]),
                         ("lbug", dict(function="kiblnd_connect_peer")))

    def test_repeats_are_counted_and_recovery_is_noted(self) -> None:
        analysis = self.analyze_text(
            "".join(format_soft_lockup(1, 22, "demo_loop+0x1/0x9") for _ in range(9)))
        self.assertEqual((analysis["tasks"], [report["times"] for report in analysis["reports"]]),
                         (1, [9]))
        reports = self.analyze_text(read_fixture("service-watchdog"))["reports"]
        self.assertEqual([(report["pid"], report.get("recovered_after")) for report in reports],
                         [(7120, 260), (7133, None)])

    def test_separates_interleaved_hosts(self) -> None:
        first_log, second_log = (
            map_lines(f"May  6 07:08:09 {host} kernel: {{}}".format)(read_fixture("lbug"))
            for host in ("oss1", "oss2"))
        mixed = "".join(a + b
                        for a, b in zip(first_log.splitlines(True), second_log.splitlines(True)))
        reports = self.analyze_text(mixed)["reports"]
        self.assertEqual([(entry["host"], entry["function"]) for entry in reports],
                         [("oss1", "kiblnd_connect_peer"), ("oss2", "kiblnd_connect_peer")])

    def test_extracts_nids_only_from_kernel_registers(self) -> None:
        for text, nids in ((CONVOY, ["192.0.2.33@o2ib2"]), (read_fixture("hung-tasks"), []),
                           (read_fixture("aarch64-soft-lockup"), ["192.0.2.7@tcp3"]),
                           (read_fixture("ppc64-hard-lockup"), ["198.51.100.9@o2ib1"])):
            self.assertEqual([entry["nid"] for entry in self.analyze_text(text)["nids"]], nids)

    def test_text_without_a_report_fails(self) -> None:
        for text in (b"", b"An LBUG or a soft lockup, perhaps in lnet_parse+0x10/0x20?",
                     random.Random(1).randbytes(300_000)):
            result = self.run_triage(text)
            self.assertEqual((result.returncode, result.stdout), (1, b""))
            self.assertIn(b"standard input: no hang report", result.stderr)
        self.assertIn(b"compressed", self.run_triage(gzip.compress(CONVOY.encode())).stderr)

    def test_corrupted_input_produces_printable_output(self) -> None:
        generator = random.Random(2)
        original = (CONVOY + "".join(map(read_fixture, EXPECTED))).encode()
        for _ in range(20):
            corrupted = bytearray(original)
            for _ in range(300):
                offset = generator.randrange(len(corrupted))
                corrupted[offset:offset + generator.randrange(30)] = generator.choice(
                    (b"", b"\x1b[2J", b"\x9b", b"\xff", b"\x07", generator.randbytes(3)))
            result = self.run_triage(bytes(corrupted), "--all")
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertRegex(result.stdout, rb"\A[ -~\n]+\Z")

    def test_ignores_overlong_module_name(self) -> None:
        text = "Call Trace:\n" + "".join(f" step_{number}+0x1/0x2 [{'m' * 50_000}]\n"
                                         for number in range(3))
        self.assertIn(b"in step_0\n", self.run_triage(text).stdout)

    def test_soft_lockup_with_unusual_comm_and_segment(self) -> None:
        for comm in "kworker/u8:1", "file copier", "a>b":
            text = format_soft_lockup(1, 22, "demo_walk+0x1/0x2").replace("worker", comm)
            for segment in "0010:", "e030:":
                self.assertEqual(self.analyze_text(text.replace("0010:", segment))["stuck"],
                                 dict(cpu=1, pid=901, comm=comm, seconds=22, function="demo_walk"))

    def test_unreadable_file_does_not_affect_other_files(self) -> None:
        result = self.run_triage("", "--json", "/nonexistent", str(FIXTURES / "lbug.txt"))
        missing, valid = json.loads(result.stdout)
        self.assertEqual((result.returncode, missing["file"], valid["kind"]),
                         (1, "/nonexistent", "lbug"))
        self.assertIn("No such file", missing["error"])


class Locks(TriageCase):
    def test_convoy_with_ticket_wraparound(self) -> None:
        analysis = self.analyze_text(CONVOY)
        (lock,) = analysis["locks"]
        self.assertEqual(
            [lock[key] for key in "type address queue holder_cpu progress handovers".split()],
            ["ticket", hex(LOCK), [3, 0, 2, 4, 1], 5, "moving", 3])
        self.assertEqual([(group["count"], group["frames"][0], group["call_paths"])
                          for group in analysis["stacks"]],
                         [(3, "lnet_finalize", 1), (2, "lnet_parse", 2), (1, "lnet_match_md", 1)])
        first_screen = "\n".join(self.run_triage(CONVOY).stdout.decode().splitlines()[:20])
        for expected in ("CPU 3, 0, 2, 4, 1", "probably kiblnd_sd_99", "in lnet_match_md",
                         "not a deadlock", "LU-56, fixed in 2.3.0", "192.0.2.33@o2ib2",
                         "bt -f 5005"):
            self.assertIn(expected, first_screen)

    def test_single_sample_leaves_holder_and_progress_unknown(self) -> None:
        lock = self.get_lock(
            format_soft_lockup(1, 23, SPINNING, RAX=9, RCX=0x10, RDX=0x16, RDI=LOCK))
        self.assertEqual((lock["holder_cpu"], lock["progress"], lock["waiters_not_shown"]),
                         (None, "unknown", 2))

    def test_unchanged_ticket_is_reported_as_stall(self) -> None:
        def format_sample(uptime: int, cpu: int) -> str:
            text = format_soft_lockup(cpu, 22, SPINNING, RAX=9, RCX=0x10, RDX=0x10 + 2 * cpu,
                                      RDI=LOCK)
            return map_lines(f"[{uptime}.000000] {{}}".format)(text)
        self.assertEqual(self.get_lock(format_sample(100, 1) + format_sample(100, 2))["progress"],
                         "unknown")
        self.assertEqual(self.get_lock(format_sample(100, 1) + format_sample(128, 2))["progress"],
                         "stalled")

    def test_ignores_register_before_it_is_loaded(self) -> None:
        early = format_soft_lockup(1, 22, "_raw_spin_lock+0x37/0x50", RAX=0x8000, RCX=2, RDX=20,
                                   RDI=LOCK)
        lock = self.get_lock(
            early + format_soft_lockup(2, 22, SPINNING, RAX=9, RCX=16, RDX=18, RDI=LOCK))
        self.assertEqual((lock["queue"], lock["progress"]), ([2, 1], "unknown"))

    def test_code_line_selects_registers(self) -> None:
        # lock xadd %edx,(%rbx); ...; cmp %edx,%r8d; je; pause; movzwl (%rbx),%r8d; jmp
        code = ("ba 00 00 01 00 f0 0f c1 13 44 0f b7 c2 c1 ea 10 41 39 d0 74 08 f3 90 "
                "44 0f b7 03 <eb> f3")
        lock = self.get_lock(
            format_soft_lockup(1, 22, SPINNING, code, RBX=LOCK, RDX=7, R08=5, RDI=LOCK + 8))
        self.assertEqual((lock["address"], lock["waiters_not_shown"]), (hex(LOCK), 1))

    def test_ignores_registers_outside_spin_loop(self) -> None:
        lock = self.get_lock(
            format_soft_lockup(1, 22, "_raw_spin_lock+0x10/0x50", RCX=2, RDX=4, RDI=LOCK))
        self.assertFalse({"address", "queue"} & lock.keys())

    def test_equal_candidates_leave_holder_unknown(self) -> None:
        candidate = format_crash_task(9, "rival", [("lnet_md_link", 5), ("lnet_parse", 900)])
        lock = self.get_lock(CONVOY + candidate)
        self.assertIsNone(lock["holder_cpu"])
        self.assertIn("CPU 5, CPU 9", lock["evidence"]["holder"])

    def test_wait_cycle_is_reported_as_deadlock(self) -> None:
        wait = [("native_queued_spin_lock_slowpath", 99), ("_raw_spin_lock", 32)]
        text = (format_crash_task(0, "a", [*wait, ("move_left", 9)], RDI=LOCK, RBX=LOCK + 64) +
                format_crash_task(1, "b", [*wait, ("move_right", 9)], RDI=LOCK + 64, RBX=LOCK))
        self.assertEqual([(lock["holder_cpu"], lock["in_cycle"])
                          for lock in self.analyze_text(text)["locks"]], [(1, True), (0, True)])
        self.assertIn(b"probably a deadlock", self.run_triage(text).stdout)

    def test_uses_owner_reported_by_kernel(self) -> None:
        self.assertEqual(self.get_lock(read_fixture("hung-tasks"))["holder"],
                         dict(pid=4300, comm="dd", function="ptlrpc_set_wait"))


class KnownBugs(TriageCase):
    def test_every_condition_must_hold(self) -> None:
        self.assertEqual(self.get_tickets(read_fixture("lbug")), ["LU-10015"])
        self.assertEqual(self.get_tickets(read_fixture("lbug").replace("cmid->device", "peer")), [])
        self.assertEqual(self.get_tickets(CONVOY), ["LU-56"])
        self.assertEqual(self.get_tickets(CONVOY.replace("kiblnd_sd_", "kiblnd_sd_00_")), [])
        self.assertEqual(self.get_tickets(format_lock_convoy([2, 3], 1, 1)), [])

    def test_loads_user_defined_entries(self) -> None:
        entry = "[SITE-1]\r\nfixed = 9.9  # soon\r\nstack = other | ll_layout_refresh\r\n"
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            self.assertEqual(self.get_tickets(read_fixture("hung-tasks"), "--known-bugs",
                                              self.write_file(entry.encode(encoding))), ["SITE-1"])

    def test_syntax_error_includes_line_number(self) -> None:
        for entry, expected in ((b"[A]\nstak = f", b':2: unknown key "stak"'),
                                (b"[A]\nkind = hang", b':2: "hang" is not one of'),
                                (b"[A]\n\nstack = f+0x10", b':3: "f+0x10" is not a valid function'),
                                (b"function = f", b":1: expected a [TICKET] line"),
                                (b"[A]\nkind = oops", b"[A] needs a function")):
            result = self.run_triage(CONVOY, "--known-bugs", self.write_file(entry))
            self.assertEqual(result.returncode, 2)
            self.assertIn(expected, result.stderr)


if __name__ == "__main__":
    main()
