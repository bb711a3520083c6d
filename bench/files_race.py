"""What the races of bench/files.py share: source trees, interleaved rounds and the table."""

import random
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
SMALL_FILE_BYTES = 5300
# A tree has this many directories, so that it divides evenly among the kernel client's processes.
PROCESS_COUNT = 16
LARGE_FILE_LAYOUT = "-c -1 -S 4M"
# Prints one checksum for the names and contents of the files below the current directory.
CHECKSUM_SCRIPT = "find . -type f | LC_ALL=C sort | xargs md5sum | md5sum"


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float = 0
    peak_memory_mib: float = 0


@dataclass(frozen=True)
class Target:
    description: str
    value: float
    limit: float
    is_maximum: bool = False
    unit: str = "x"

    @property
    def is_met(self) -> bool:
        return self.value <= self.limit if self.is_maximum else self.value >= self.limit

    def __str__(self) -> str:
        bound = "at most" if self.is_maximum else "at least"
        return (f"{self.value:.2f}{self.unit} {self.description} "
                f"({bound} {self.limit:.3g}{self.unit})")


@dataclass(frozen=True)
class Row:
    setting: str
    work: str
    ulnet: str
    baseline: str
    targets: list[Target]
    # One of the targets suffices.
    has_alternatives: bool = False

    @property
    def is_met(self) -> bool:
        return (any if self.has_alternatives else all)(target.is_met for target in self.targets)

    def __str__(self) -> str:
        targets = (", or " if self.has_alternatives else "; ").join(map(str, self.targets))
        cells = [self.setting, self.work, self.ulnet, self.baseline, targets,
                 "met" if self.is_met else "MISSED"]
        return f"| {' | '.join(cells)} |"


TABLE_HEADER = "| Setting | Work | ulnet | Baseline | Result (target) | |\n" + "|---" * 6 + "|"


def run_rounds(contestants: Mapping[str, Callable[[], Sample]], round_count: int,
               alternatives: frozenset[str] = frozenset()) -> dict[str, Sample]:
    """Returns each contestant's medians. Only the fastest of `alternatives` runs after round 1."""
    samples: dict[str, list[Sample]] = {name: [] for name in contestants}
    for _ in range(round_count):
        for name, values in samples.items():
            values.append(contestants[name]())
            print(f"{name}: {values[-1].seconds:.3f} s, CPU {values[-1].cpu_seconds:.2f} s",
                  file=sys.stderr)
        for name in sorted(alternatives & samples.keys(), key=lambda n: samples[n][0].seconds)[1:]:
            del samples[name]
    return {name: Sample(statistics.median(value.seconds for value in values),
                         statistics.median(value.cpu_seconds for value in values),
                         max(value.peak_memory_mib for value in values))
            for name, values in samples.items()}


def format_rate(amount: float, unit: str, sample: Sample) -> str:
    cpu_time = f", {sample.cpu_seconds:.2f} s CPU" if sample.cpu_seconds else ""
    return f"{amount / sample.seconds:,.0f} {unit}/s{cpu_time}"


def verify_result(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise RuntimeError(f"{description}: expected {expected!r}, got {actual!r}")


def make_tree(root: Path, file_count: int, directory_count: int = PROCESS_COUNT,
              file_bytes: int = SMALL_FILE_BYTES) -> None:
    generator = random.Random(1)
    for index in range(directory_count):
        directory = root / f"directory-{index}"
        directory.mkdir(parents=True)
        for number in range(index, file_count, directory_count):
            with open(f"{directory}/file-{number}", "wb", buffering=0) as file:
                file.write(generator.randbytes(file_bytes))


def make_large_file(root: Path, size_mib: int) -> None:
    """Creates `root`/data, in which each MiB is different and none can be compressed."""
    block = random.Random(1).randbytes(MIB - 8)
    root.mkdir(parents=True)
    with open(root / "data", "wb") as file:
        for index in range(size_mib):
            file.write(index.to_bytes(8) + block)
