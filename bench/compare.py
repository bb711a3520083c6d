#!/usr/bin/env python3
"""Compares ulnet-bench with UCX, Mercury, iperf3 and a bare socket, and prints medians and ratios.

The benchmarks of a row are interleaved, so that drift in the machine's speed affects all equally.
Each runs as two processes on loopback, pinned to two cores. A missing baseline is skipped.
"""

import argparse
import json
import operator
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

MIB = 1 << 20
BASELINE_PORT = 19881
# From 4 KiB up these settings about double UCX's rate. Below that, its defaults are no slower.
UCX_LARGE = {"UCX_TCP_TX_SEG_SIZE": "1M", "UCX_TCP_RX_SEG_SIZE": "1M", "UCX_RNDV_THRESH": "inf"}

# Returns operations per second.
Benchmark = Callable[[], float]


@dataclass
class Baseline:
    name: str
    run: Benchmark | None
    # The minimum expected ratio of ulnet's rate to this baseline's.
    min_ratio: float | None = None


@dataclass
class Row:
    workload: str
    size: int
    ulnet: Benchmark
    baselines: list[Baseline]


def is_listening(port: int) -> bool:
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


@dataclass
class BenchmarkFactory:
    bench_path: str
    ucx_path: str | None
    iperf3_path: str | None
    mercury_directory: Path | None
    seconds: float
    cores: tuple[int, ...] = tuple(sorted(os.sched_getaffinity(0))[:2])

    def pin_to_one_core(self) -> "BenchmarkFactory":
        return replace(self, cores=self.cores[:1])

    def run_client_and_server(
            self, server: list[str], client: list[str], env: dict[str, str],
            is_ready: Callable[[], bool] = lambda: is_listening(BASELINE_PORT)) -> str:
        """Runs `server` on one core and `client` on the other, and returns the client's output."""
        env = {**os.environ, **env}
        with subprocess.Popen(
            ["taskset", "-c", str(self.cores[-1]), *server], env=env, stdout=subprocess.DEVNULL
        ) as process:
            try:
                while not is_ready() and process.poll() is None:
                    time.sleep(0.005)
                command = ["taskset", "-c", str(self.cores[0]), *client]
                return subprocess.check_output(command, env=env, text=True, timeout=120)
            finally:
                process.kill()

    def make_ulnet_bench(self, flags: str) -> Benchmark:
        command = ["taskset", "-c", ",".join(map(str, self.cores)), self.bench_path, "--json",
                   "--seconds", str(self.seconds), *flags.split()]
        return lambda: float(json.loads(subprocess.check_output(command))["ops_per_second"])

    def make_selftest(self, flags: str) -> Benchmark:
        program, nid = str(Path(self.bench_path).with_name("ulnet")), "127.0.0.2@tcp"
        port_flag = f"--port {BASELINE_PORT}"
        server = f"serve --selftest --nid {nid} {port_flag} --accept all --log-level warning"
        client = f"selftest {flags} --to {nid} {port_flag} --seconds {self.seconds} --json"

        def run() -> float:
            output = self.run_client_and_server([program, *server.split()],
                                                [program, *client.split()], {})
            return float(json.loads(output)["rpcs_per_second"])

        return run

    def make_ucx(self, test: str, size: int, window: int, expected_rate: int) -> Benchmark | None:
        if (path := self.ucx_path) is None:
            return None
        count = int(expected_rate * self.seconds)
        env = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", **(UCX_LARGE if size >= 4096 else {})}
        server = [path, "-p", str(BASELINE_PORT)]
        flags = f"127.0.0.1 -t {test} -s {size} -O {window} -n {count} -w {count // 4} -f -v"

        def run() -> float:
            output = self.run_client_and_server(server, server + flags.split(), env)
            rate = float(output.split(",")[-1])
            return rate / 2 if test.endswith("_lat") else rate  # UCX counts each direction.

        return run

    def make_mercury(self, test: str, plugin: str, size: int, window: int,
                     expected_rate: int) -> Benchmark | None:
        if (directory := self.mercury_directory) is None:
            return None
        programs = str(directory / "hg_perf_server"), str(directory / test)
        env = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "HG_LOG_LEVEL": "fatal",
               **(UCX_LARGE if size >= 4096 else {})}
        loop_count = max(1, int(expected_rate * self.seconds / window))
        # Beyond 4 KiB a request would otherwise be fetched in a second round trip.
        tuning = f"-Z {2 * size}" if test == "hg_rate" and size >= 4096 else ""

        def run() -> float:
            with tempfile.NamedTemporaryFile() as address:
                common_arguments = [
                    *f"-c {plugin} -p tcp -d lo -H 127.0.0.1 -b {tuning} -f".split(), address.name]
                server, client = ([program, *common_arguments] for program in programs)
                flags = f"-x {window} -y {size} -z {max(size, 1)} -w 1 -l {loop_count}"
                output = self.run_client_and_server(server, client + flags.split(), env,
                                                    lambda: "://" in Path(address.name).read_text())
            (result,) = (float(row[1]) for row in map(str.split, output.splitlines())
                         if row[:1] == [str(size)])
            return result if test == "hg_rate" else result * MIB / size

        return run

    def make_iperf3(self, size: int) -> Benchmark | None:
        if (path := self.iperf3_path) is None:
            return None
        server = [path, *f"-s -1 -B 127.0.0.1 -p {BASELINE_PORT}".split()]
        seconds = max(1, round(self.seconds))
        client = [path, *f"-c 127.0.0.1 -p {BASELINE_PORT} -l {size} -t {seconds} -J".split()]

        def run() -> float:
            output = self.run_client_and_server(server, client, {})
            received = json.loads(output)["end"]["sum_received"]
            return float(received["bits_per_second"]) / 8 / size

        return run


def make_rows(factory: BenchmarkFactory) -> list[Row]:
    make_bench, make_ucx = factory.make_ulnet_bench, factory.make_ucx

    def make_socket_baseline(flags: str, min_ratio: float | None = None) -> Baseline:
        return Baseline("bare socket", make_bench(f"{flags} --transport socket"), min_ratio)

    def make_mercury_baselines(test: str, size: int, window: int,
                               min_ratio: float | None) -> list[Baseline]:
        expected_rate = 100_000 if test == "hg_rate" else 2500
        return [Baseline(f"Mercury on {name}",
                         factory.make_mercury(test, plugin, size, window, expected_rate), min_ratio)
                for plugin, name in (("ofi", "libfabric"), ("ucx", "UCX"))]

    rpc = "--pattern rpc"  # With bulk, one buffer per call in flight, as in Mercury.
    small, page, large = "--size 64 --window 64", "--size 4K --window 64", "--size 1M --window 8"
    multi_buffer, in_process = f"{large} --buffers 8", f"{small} --transport in-process"
    return [
        Row("64 B put, 64 in flight", 64, make_bench(small),
            [Baseline("UCX", make_ucx("ucp_am_bw", 64, 64, 250_000), 10)]),
        Row("64 B put, 64 in flight, acknowledged", 64, make_bench(f"{small} --ack"),
            [Baseline("UCX", make_ucx("tag_sync_bw", 64, 64, 100_000))]),
        Row("4 KiB put, 64 in flight", 4096, make_bench(page),
            [Baseline("UCX", make_ucx("ucp_am_bw", 4096, 64, 150_000), 3),
             make_socket_baseline(page)]),
        Row("300 KiB put, 3 in flight", 300 << 10, make_bench("--size 300K --window 3"),
            [Baseline(f"UCX, {test}", make_ucx(test, 300 << 10, 3, 10_000))
             for test in ("ucp_am_bw", "tag_bw")]),
        Row("1 MiB put, 8 in flight", MIB, make_bench(large),
            [Baseline("UCX", make_ucx("tag_bw", MIB, 8, 2500), 1),
             make_socket_baseline(large, 0.95),
             Baseline("iperf3", factory.make_iperf3(MIB))]),
        Row("1 MiB get, 8 in flight", MIB, make_bench(f"{large} --pattern get"),
            [Baseline("UCX", make_ucx("tag_bw", MIB, 8, 2500), 1),
             make_socket_baseline(large, 0.95)]),
        Row("1 MiB put, 8 in flight, acknowledged", MIB, make_bench(f"{large} --ack"),
            [make_socket_baseline(large)]),
        Row("1 MiB put, 8 in flight, 8 buffers", MIB, make_bench(multi_buffer),
            [make_socket_baseline(multi_buffer, 0.95)]),
        Row("1 MiB selftest write", MIB, factory.make_selftest("write"),
            [Baseline("ulnet-bench put", make_bench(large), 0.9)]),
        Row("1 MiB selftest read", MIB, factory.make_selftest("read"),
            [Baseline("ulnet-bench get", make_bench(f"{large} --pattern get"), 0.9)]),
        Row("64 B round trip", 64, make_bench("--pattern pingpong"),
            [Baseline("UCX", make_ucx("tag_lat", 64, 1, 80_000)),
             make_socket_baseline("--pattern pingpong", 1 / 1.1)]),
        Row("64 B put, 1,000,000 entries posted", 64, make_bench(f"{small} --posted 1000000"),
            [Baseline("none posted", make_bench(small), 0.8)]),
        Row("64 B put in process, two workers", 64, make_bench(f"{in_process} --workers 2"),
            [Baseline("one worker", make_bench(in_process), 1.8)]),
        Row("64 B RPC, 64 in flight", 64, make_bench(f"{rpc} {small}"),
            make_mercury_baselines("hg_rate", 64, 64, 10)),
        Row("64 B RPC, 8 in flight", 64, make_bench(f"{rpc} --window 8"),
            make_mercury_baselines("hg_rate", 64, 8, 3)),
        Row("64 B RPC round trip", 64, make_bench(rpc),
            [*make_mercury_baselines("hg_rate", 64, 1, None),
             make_socket_baseline("--pattern pingpong", 1 / 1.2)]),
        Row("1 MiB RPC, bulk write, 8 in flight", MIB, make_bench(f"{rpc} {multi_buffer}"),
            make_mercury_baselines("hg_bw_write", MIB, 8, 1)),
        Row("1 MiB RPC, bulk read, 8 in flight", MIB, make_bench(f"{rpc}-read {multi_buffer}"),
            make_mercury_baselines("hg_bw_read", MIB, 8, 1)),
        Row("64 B RPC, 100,000 outstanding", 64, make_bench(f"{rpc} --window 100000"),
            [Baseline("100 outstanding", make_bench(f"{rpc} --window 100"), 0.5)]),
    ]


def format_rate(rate: float, row: Row) -> str:
    if "round trip" in row.workload:
        return f"{1e6 / rate:.1f} µs"
    return f"{rate:,.0f} /s" if row.size < 1024 else f"{rate * row.size / MIB:,.0f} MiB/s"


def measure_row(row: Row, rounds: int) -> bool:
    """Measures and prints `row`. Returns True if every ratio reached its minimum."""
    benchmarks = [row.ulnet] + [baseline.run for baseline in row.baselines if baseline.run]
    samples = [[benchmark() for benchmark in benchmarks] for _ in range(rounds)]
    ulnet_rates, *baseline_rates = zip(*samples)
    passed = True
    row_prefix = f"| {row.workload} | {format_rate(statistics.median(ulnet_rates), row)}"
    for baseline in row.baselines:
        if baseline.run is None:
            print(f"{row_prefix} | {baseline.name} | skipped: not installed | | |")
            continue
        rates = baseline_rates.pop(0)
        rate = statistics.median(rates)
        # Per-round ratios, because the machine's speed may differ between the two median rounds.
        ratio = statistics.median(map(operator.truediv, ulnet_rates, rates))
        missed = baseline.min_ratio is not None and ratio < baseline.min_ratio
        note = ", missed" if missed else ""
        limit = f"{baseline.min_ratio:.2f}x{note}" if baseline.min_ratio else ""
        print(f"{row_prefix} | {baseline.name} | {format_rate(rate, row)} "
              f"| {ratio:.2f}x | {limit} |")
        row_prefix, passed = "| |", passed and not missed
    sys.stdout.flush()
    return passed


def parse_options(description: str | None) -> tuple[argparse.Namespace, BenchmarkFactory]:
    parser = argparse.ArgumentParser(description=description)
    default_path = Path(__file__).parent.parent / "build/release/ulnet-bench"
    parser.add_argument("--bench", default=str(default_path), help="path of ulnet-bench")
    parser.add_argument("--ucx", default=shutil.which("ucx_perftest"), help="path of ucx_perftest")
    parser.add_argument("--mercury", type=Path, help="directory of hg_rate and hg_perf_server")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--only", default="", help="run the rows whose name contains this")
    options = parser.parse_args()
    return options, BenchmarkFactory(options.bench, options.ucx, shutil.which("iperf3"),
                                     options.mercury, options.seconds)


def main() -> int:
    options, factory = parse_options(__doc__)
    print("| Workload | ulnet | Baseline | Baseline result | Speedup | Minimum |")
    print("|---|--:|---|--:|--:|---|")
    passed = [measure_row(row, options.rounds) for row in make_rows(factory)
              if options.only in row.workload]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
