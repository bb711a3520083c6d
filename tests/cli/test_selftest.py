"""ulnet selftest, with ulnet serve --selftest."""

import itertools
import json
import os
import pty
import re
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .case import Program, ProgramCase, main

HOSTS = itertools.count(2)


def allocate_nid() -> str:
    return f"127.0.0.{next(HOSTS)}@tcp"


class Selftest(ProgramCase):
    def start_node(self) -> tuple[str, Program]:
        nid = allocate_nid()
        node = self.start_server(f"--selftest --nid {nid}")
        self.addCleanup(self.stop_node, node)
        return nid, node

    def stop_node(self, node: Program) -> None:
        if node.returncode is None:
            node.terminate()
            self.wait_for_exit(node)

    def start_on_terminal(self, arguments: str) -> Program:
        """Returns once the console has shown a live rate."""
        master_fd, slave_fd = pty.openpty()
        self.addCleanup(os.close, master_fd)
        console = self.enterContext(subprocess.Popen(
            [self.program, "selftest", *arguments.split()],
            stdout=subprocess.PIPE, stderr=slave_fd, text=True))
        self.addCleanup(console.kill)
        os.close(slave_fd)
        output = b""
        while not re.search(rb"[1-9][\d,.]* RPC/s", output):
            output += os.read(master_fd, 1000)
        return console

    def run_json_report(self, arguments: str) -> Any:
        return json.loads(self.run_ulnet(f"selftest {arguments} --json").stdout)

    def test_summary_has_each_node_and_the_latency(self) -> None:
        server, _ = self.start_node()
        result = self.run_ulnet(
            f"selftest write --to {server} --size 4K --check full --seconds 0.3")
        self.assertEqual(result.stderr, "")
        self.assertRegex(result.stdout, r"^write 4 KiB, concurrency 8, full check")
        self.assertRegex(result.stdout, rf"{server} +server +[\d,.]+ +[\d,.]+ +0\n")
        self.assertRegex(result.stdout, r"latency: p50 [\d.]+ .?s, p90")

    def test_json_with_remote_clients(self) -> None:
        a, b, c = (self.start_node()[0] for _ in range(3))
        report = self.run_json_report(f"read --from {a},{b} --to {c} --size 64K --seconds 0.3")
        self.assertEqual(report["errors"], 0)
        self.assertGreater(report["rpcs_per_second"], 0)
        self.assertAlmostEqual(report["mib_per_second"], report["rpcs_per_second"] / 16, 2)
        self.assertEqual([(node["nid"], node["role"]) for node in report["nodes"]],
                         [(a, "client"), (b, "client"), (c, "server")])
        self.assertNotIn("latency_us", report)

    def test_parameter_sweep_produces_table_and_charts(self) -> None:
        server, _ = self.start_node()
        report_path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "report.html"
        result = self.run_ulnet(f"selftest read --to {server} --size 4K,8200 --concurrency 1,4 "
                                f"--seconds 0.3 --report {report_path}")
        self.assertEqual([row.split()[:3] for row in result.stdout.splitlines()[1:]],
                         [["4", "KiB", "1"], ["4", "KiB", "4"],
                          ["8200", "B", "1"], ["8200", "B", "4"]])
        html = report_path.read_text()
        self.assertEqual(html.count("<polyline"), 8)
        self.assertNotRegex(html, r"<script|src=|href=|url\(|nan|inf\b")

    def test_matrix_marks_the_dead_node(self) -> None:
        a, b, dead_nid = self.start_node()[0], self.start_node()[0], allocate_nid()
        report_path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "report.html"
        result = self.run_ulnet(
            f"selftest ping --matrix --to {a},{b},{dead_nid} --seconds 0.3 --slow 0 "
            f"--report {report_path}", 1)
        self.assertEqual(result.stdout.count("DEAD"), 4)
        self.assertIn(f"{dead_nid} is slow or dead with every peer", result.stderr)
        self.assertNotIn(a, result.stderr)
        self.assertEqual(report_path.read_text().count('<td class="dead"'), 4)
        self.assertEqual(report_path.read_text().count('<td class="good"'), 2)

    def test_sigint_ends_session_and_reports_partial_results(self) -> None:
        server, node = self.start_node()
        console = self.start_on_terminal(f"ping --to {server} --seconds 100 --json")
        console.send_signal(signal.SIGINT)
        report = json.loads(console.communicate(timeout=60)[0])
        self.assertEqual((console.returncode, report["interrupted"]), (1, True))
        self.assertGreater(report["latency_us"]["p50"], 0)
        node.terminate()
        self.assertIn('session "ulnet" ended\n', self.wait_for_exit(node).stderr)

    def test_replaces_the_session_of_a_killed_console_only(self) -> None:
        server, _ = self.start_node()
        command = f"ping --to {server} --concurrency 1 --seconds"
        console = self.start_on_terminal(f"{command} 100")
        console.send_signal(signal.SIGSTOP)
        self.assertIn("busy with session", self.run_ulnet(f"selftest {command} 0.3", 1).stderr)
        console.kill()
        console.wait()
        self.run_ulnet(f"selftest {command} 0.3")

    def test_reports_killed_node_and_remaining_nodes(self) -> None:
        (server, _), (live_nid, _), (killed_nid, node) = (self.start_node() for _ in range(3))
        console = self.start_on_terminal(
            f"ping --from {live_nid},{killed_nid} --to {server} --seconds 3 --json")
        node.kill()
        node.wait()
        first, second, _ = json.loads(console.communicate(timeout=60)[0])["nodes"]
        self.assertEqual(console.returncode, 1)
        self.assertEqual((first["errors"], second["nid"], second["errors"]), (0, killed_nid, 1))
        self.assertGreater(first["rpcs_per_second"], 0)

    def test_rejects_invalid_parameters_before_sending(self) -> None:
        unused_nid = allocate_nid()
        for arguments, expected in [("--size 4K,4100", "multiple of 8"), ("--size 2M", "--size"),
                                    ("--size 4K,", "--size"),
                                    ("--concurrency 1025", "--concurrency"),
                                    ("--check discard", "--check"),
                                    ("--distribute 1:2", "distribute"),
                                    ("--distribute 1", "--distribute"), ("--matrix", "pair"),
                                    (f"--from {unused_nid}", "the only server"),
                                    ("--timeout 31", "30 s")]:
            result = self.run_ulnet(f"selftest write --to {unused_nid} {arguments}", 2)
            self.assertEqual(result.stdout, "", arguments)
            self.assertIn(expected, result.stderr)

    def test_unwritable_report_path_fails_immediately(self) -> None:
        result = self.run_ulnet(
            f"selftest ping --to {allocate_nid()} --report /dev/null/report.html", 1)
        self.assertEqual(result.stdout, "")
        self.assertIn("Not a directory", result.stderr)

    def test_startup_failure_creates_no_report_file(self) -> None:
        directory = self.make_directory()
        self.run_ulnet(f"selftest ping --to 5@gni --report {directory}/page.html", 1)
        self.assertEqual(list(directory.iterdir()), [])


if __name__ == "__main__":
    main()
