"""Times `ulnet triage` on large inputs. Usage: python3 -m bench.triage PROGRAM

Requires GNU time, from the package `time`.
"""

import itertools
import json
import os
import random
import string
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from tests.cli.hang_reports import (LOCK, NOISE, format_crash_task, format_lock_convoy,
                                    format_soft_lockup, map_lines)

GIB = 1 << 30
TASK_COUNT = 50_000
add_syslog_prefix = map_lines(lambda line: "May  6 07:08:09 client7 kernel: [81234.567890] " + line)


def make_lockup(cpu: int) -> str:
    return add_syslog_prefix(
        format_soft_lockup(cpu, 22, "_raw_spin_lock+0x32/0x50", RCX=2, RDX=4, RDI=LOCK))


def make_distinct_lockups() -> str:
    rng = random.Random(1)

    def make_word() -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randrange(4, 14)))

    def make_report() -> str:
        cpu, seconds = rng.randrange(256), rng.randrange(20, 200)
        symbol = f"{make_word()}_{make_word()}+{rng.randrange(999):#x}/0x500"
        report = add_syslog_prefix(format_soft_lockup(cpu, seconds, symbol))
        return report.replace("worker", make_word())

    return "".join(make_report() for _ in range(5000))


def repeat_to_one_gib(text: str) -> Iterator[str]:
    block = text * (1 + (1 << 20) // len(text))
    return itertools.repeat(block, 1 + GIB // len(block))


def generate_log_with_one_report() -> Iterator[str]:
    yield from repeat_to_one_gib(NOISE + "\n" + add_syslog_prefix(
        "Lustre: 2900:0:(client.c:2100:ptlrpc_expire_one_request()) @@@ Request sent has timed "
        "out for slow reply: [sent 1714979289/real 1714979289] req@ffff88083a61b400 "
        "x1476486691018500/t0(0) o400->demo-OST0001-osc@192.0.2.16@o2ib1:28/4 lens 224/224\n"
        "LNetError: 11-0: demo-MDT0000: operation ldlm_enqueue to node 192.0.2.7@tcp failed"))
    yield make_lockup(1)


def generate_distinct_stacks() -> Iterator[str]:
    rng = random.Random(1)
    for task in range(TASK_COUNT):
        calls = [(f"function_{rng.randrange(5000)}", rng.randrange(999)) for _ in range(12)]
        yield format_crash_task(task, "worker", calls, RDI=LOCK + 8 * task)


def measure_input(program: str, name: str, chunks: Iterator[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as file, tempfile.TemporaryFile() as output:
        file.writelines(chunks)
        file.flush()
        # The peak RSS of a direct child would include this process's, so `time` starts the program.
        usage = subprocess.run(["time", "-f%e %U %S %M", program, "triage", "--json", file.name],
                               stdout=output, stderr=subprocess.PIPE, check=True).stderr
        elapsed, user, system, peak_kib = map(float, usage.split())
        output.seek(0)
        report = json.load(output)
        print(f"{name}: {os.path.getsize(file.name) / 2**20:.0f} MiB, {report['tasks']} tasks, "
              f"{report.get('left_out', 0)} omitted: {elapsed:.2f} s, "
              f"{user + system:.2f} s of CPU, {peak_kib / 1024:.0f} MiB")


def main() -> None:
    inputs = {
        "one report in a log": generate_log_with_one_report(),
        "a log of only reports": repeat_to_one_gib("".join(map(make_lockup, range(64)))),
        "a log of only reports, with distinct names": repeat_to_one_gib(make_distinct_lockups()),
        "tasks on one lock":
            iter([format_lock_convoy([2 + task % 30_000 for task in range(TASK_COUNT)], 1, 1)]),
        "tasks with different stacks": generate_distinct_stacks(),
        "tasks beyond the memory limit": (make_lockup(cpu) for cpu in range(300_000)),
    }
    for name, chunks in inputs.items():
        measure_input(sys.argv[1], name, chunks)


if __name__ == "__main__":
    main()
