"""Measures each form of sending a message or making a call, over sizes and windows.

Each cell is the median, over the rounds, of ulnet's rate divided by the baseline's in that round.
The baseline is UCX for messages and Mercury for calls. It always has one thread at each end, one
connection and one contiguous buffer.
"""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from .compare import Benchmark, BenchmarkFactory, parse_options

KIB = 1024
SIZES = [0, 200, 1500, 20 * KIB, 300 * KIB]
WINDOWS = [1, 3, 1000]
ONE_CORE = "One core"  # In this column, the baseline's two processes also share a core.


@dataclass
class Grid:
    baseline: str
    # Both take a size and a window. The fastest of the baseline's benchmarks is used.
    make_baselines: Callable[[BenchmarkFactory, int, int], list[Benchmark | None]]
    make_flags: Callable[[int, int], str]
    forms: dict[str, str]


def make_ucx_benchmarks(factory: BenchmarkFactory, size: int,
                        window: int) -> list[Benchmark | None]:
    expected_rate = min(200_000, 3000 * KIB * KIB // (size + 1))
    if len(factory.cores) == 1:
        expected_rate = min(expected_rate, 300 * KIB * KIB // (size + 1))
    return [factory.make_ucx(test, max(size, 1), window, expected_rate)
            for test in ("ucp_am_bw", "tag_bw")]


def make_mercury_benchmarks(factory: BenchmarkFactory, size: int,
                            window: int) -> list[Benchmark | None]:
    """Mercury's programs accept only powers of two, so `size` is rounded down to one."""
    test, expected_rate = ("hg_bw_write", 8000) if size > 64 * KIB else ("hg_rate", 80_000)
    rounded_size = (1 << size.bit_length()) // 2
    return [factory.make_mercury(test, plugin, rounded_size, window, expected_rate)
            for plugin in ("ofi", "ucx")]


def make_rpc_flags(size: int, window: int) -> str:
    buffer_count = window if size > 64 * KIB else 1  # as in Mercury
    return f"--pattern rpc --size {size} --window {window} --buffers {buffer_count}"


GRIDS = [
    Grid("UCX", make_ucx_benchmarks, lambda size, window: f"--size {size} --window {window}",
         {"Callback": "", "`co_await`": "--caller await", "Other thread": "--caller blocking",
          "8 pieces": "--pieces 8", "2 rails": "--via two-rails",
          "2 workers": "--via two-rails --workers 2", ONE_CORE: "", "Routed": "--via router",
          "100 peers": "--peers 100", "2,000 peers": "--peers 2000"}),
    Grid("Mercury", make_mercury_benchmarks, make_rpc_flags,
         {"Callback": "", "`co_await`": "--caller await --handler task",
          "Blocking": "--caller blocking", "Pooled handler": "--handler pool"}),
]


def measure_round(grid: Grid, factory: BenchmarkFactory, size: int, window: int) -> list[float]:
    """Returns the baseline's rate, followed by each form's ratio to it."""
    def measure_best_baseline(form_factory: BenchmarkFactory) -> float:
        return max(run() for run in grid.make_baselines(form_factory, size, window) if run)

    results = [measure_best_baseline(factory)]
    for name, flags in grid.forms.items():
        form_factory = factory.pin_to_one_core() if name == ONE_CORE else factory
        ulnet_rate = form_factory.make_ulnet_bench(f"{grid.make_flags(size, window)} {flags}")()
        baseline_rate = measure_best_baseline(form_factory) if name == ONE_CORE else results[0]
        results.append(ulnet_rate / baseline_rate)
    return results


def main() -> None:
    options, factory = parse_options(__doc__)
    for grid in GRIDS:
        if not any(grid.make_baselines(factory, 0, 1)):
            print(f"Skipped: {grid.baseline} is not installed.\n")
            continue
        print(f"| Payload | In flight | {grid.baseline}, /s | {' | '.join(grid.forms)} |")
        print("|--:" * (3 + len(grid.forms)) + "|")
        for size, window in itertools.product(SIZES, WINDOWS):
            row = f"{size} B | {window}" if size < 2 * KIB else f"{size // KIB} KiB | {window}"
            if options.only not in row:
                continue
            rounds = [measure_round(grid, factory, size, window) for _ in range(options.rounds)]
            rate, *ratios = map(statistics.median, zip(*rounds))
            cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
            print(f"| {row} | {rate:,.0f} | {cells} |", flush=True)
        print()


if __name__ == "__main__":
    main()
