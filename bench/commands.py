"""Times each command from start to exit. Usage: python3 -m bench.commands PROGRAM [ROUNDS]

Runs in a private network namespace, and prints the median of the rounds in milliseconds.
"""

import contextlib
import http.client
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tests.cli.case import enter_private_network

PROGRAM = str(Path(sys.argv[1]).resolve())
ROUNDS = int(sys.argv[2]) if sys.argv[2:] else 5
HANG_REPORT = Path(__file__).resolve().parents[1] / "tests/data/hangs/hung-tasks.txt"
NODE_COUNT = 250
FIRST_NID, ALL_NIDS, ABSENT_NID = "127.0.1.1@tcp", f"127.0.1.[1-{NODE_COUNT}]@tcp", "127.0.2.1@tcp"
NET_CONFIG = "net:\n    - net type: tcp\n      local NI(s):\n        - nid: 127.0.0.2@tcp\n"
TEST_SECONDS = 0.1

# Durations in seconds, keyed by row and then by "small" or "large".
durations: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))


def make_site_config(peer_count: int) -> str:
    """Returns YAML for `peer_count` peers with two NIDs each. A tenth of them are gateways."""
    hosts = [f"{number >> 8}.{number & 255}@tcp" for number in range(peer_count)]
    return "peer:\n" + "".join(
        f"    - primary nid: 127.1.{host}\n      Multi-Rail: True\n      peer ni:\n"
        f"        - nid: 127.1.{host}\n        - nid: 127.2.{host}\n" for host in hosts
    ) + "route:\n" + "".join(
        f"    - net: o2ib{number % 100}\n      gateway: 127.1.{host}\n      hop: 1\n"
        for number, host in enumerate(hosts[:peer_count // 10]))


@contextlib.contextmanager
def record_duration(row: str, size: str, excluded_seconds: float = 0) -> Iterator[None]:
    start = time.perf_counter()
    yield
    durations[row][size].append(time.perf_counter() - start - excluded_seconds)


def time_command(command: str, arguments: str = "", size: str = "small", *, note: str = "",
                 expected_status: int = 0, excluded_seconds: float = 0) -> None:
    argv = [PROGRAM, *shlex.split(f"{command} {arguments}")]
    with record_duration(f"`{command}`{note}", size, excluded_seconds):
        result = subprocess.run(argv, capture_output=True)
    assert result.returncode == expected_status, (argv, result.stderr)


@contextlib.contextmanager
def run_server(arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([PROGRAM, "serve", *arguments.split()], stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout and server.stdout.readline().startswith(b"ready"), arguments
            yield server
        finally:
            server.terminate()


def measure_offline_commands() -> None:
    with record_duration("`/bin/true`, for comparison", "small"):
        subprocess.run(["/bin/true"], capture_output=True)
    for command in ("--version", "--help", "generate man"):
        time_command(command)
    time_command("triage", str(HANG_REPORT))
    for size in ("small", "large"):
        time_command("config show", f"net {size}", size)
    time_command("config show", "bomb", note=", rejecting an alias bomb", expected_status=1)
    time_command("config show", "range", note=", rejecting 16 million NIDs", expected_status=1)


def measure_one_shot_commands() -> None:
    for size, nids, absent_nids in (("small", FIRST_NID, ABSENT_NID),
                                    ("large", ALL_NIDS, f"127.0.2.[1-{NODE_COUNT}]@tcp")):
        time_command("ping", nids, size)
        time_command("ping", absent_nids, size, note=", refused", expected_status=1)
        for test in ("ping", "write"):
            time_command(f"selftest {test}", f"--to {nids} --seconds {TEST_SECONDS} --size 4K",
                         size, note=", beyond its `--seconds`", excluded_seconds=TEST_SECONDS)
    time_command("doctor", FIRST_NID)
    time_command("doctor", ABSENT_NID, note=", refused", expected_status=1)
    time_command("fs df", f"{ABSENT_NID}:/demo", note=", refused", expected_status=1)


def measure_control_commands(size: str) -> None:
    for command in ("list_nids", "net show -v 4", "peer show", "peer show -v", "peer list",
                    "route show -v", "routing show", "global show", "stats show", "stats reset",
                    "export", "export --backup", "stacks"):
        time_command(command, "", size)
    with record_duration("A scrape of `/metrics`", size):
        connection = http.client.HTTPConnection("127.0.0.1:9169")
        connection.request("GET", "/metrics")
        assert b"ulnet_workers_answered 1" in connection.getresponse().read()
    time_command("peer show --nid", "127.2.0.7@tcp", size)
    time_command("set", "discovery 1", size)
    for kind, selector in (("net", "--nid 127.0.0.3@tcp1"), ("peer", "--prim_nid 127.3.0.1@tcp"),
                           ("route", "--net tcp9 --gateway 127.3.0.2@tcp")):
        time_command(f"{kind} add", selector, size)
        time_command(f"{kind} del", selector, size)
    time_command("import --del", size, size)
    time_command("import", size, size)
    nids = FIRST_NID if size == "small" else ALL_NIDS
    time_command("ping", f"--control @ulnet {nids}", size, note=", inside `serve`")
    time_command("discover", nids, size)


def measure_daemon(size: str, role: str = "") -> None:
    with contextlib.ExitStack() as stack:
        with record_duration(f"`serve{role}`, until ready", size):
            server = stack.enter_context(
                run_server(f"--config net --config {size} --metrics 127.0.0.1:9169{role}"))
        if not role:
            measure_control_commands(size)
        with record_duration(f"`serve{role}`, from SIGTERM to exit", size):
            server.terminate()
            assert server.wait() == 0


def main() -> None:
    enter_private_network()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        for name, text in {
                "net": NET_CONFIG, "small": make_site_config(10), "large": make_site_config(10_000),
                "range": "route: [{net: o2ib, gateway: '127.*.*.*@tcp'}]",
                "bomb": "a0: &a0 [x]\n" + "".join(
                    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99))}.items():
            Path(name).write_text(text)
        for host in range(1, NODE_COUNT + 1):
            stack.enter_context(
                run_server(f"--nid 127.0.1.{host}@tcp --selftest --control @{host}"))
        for _ in range(ROUNDS):
            measure_offline_commands()
            measure_one_shot_commands()
            for size in ("small", "large"):
                measure_daemon(size)
                measure_daemon(size, " --routing")
    print("| Command | Small | Large |\n|---|--:|--:|")
    for row, sizes in durations.items():
        small, large = (f"{statistics.median(sizes[size]) * 1000:.1f}" if sizes[size] else ""
                        for size in ("small", "large"))
        print(f"| {row} | {small} | {large} |")


if __name__ == "__main__":
    main()
