"""The races of bench/files.py that run natively, on loopback."""

import argparse
import contextlib
import functools
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .files_race import (MIB, Row, Sample, Target, format_rate, make_large_file, make_tree,
                         run_rounds, verify_result)

SETTING = "Loopback"
FILES_PER_DIRECTORY = 100


@contextlib.contextmanager
def make_memory_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="ulnet-") as name:
        yield Path(name)


@contextlib.contextmanager
def run_server(command: list[str | Path], ready_text: str) -> Iterator[None]:
    with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], stdout=subprocess.PIPE,
                          text=True) as server:
        try:
            if not any(ready_text in line for line in server.stdout or ()):
                raise RuntimeError(f"{command[0]} exited with status {server.wait()}")
            yield
        finally:
            server.kill()


@contextlib.contextmanager
def serve_directory(program: Path, directory: Path, *flags: str,
                    nid: str = "127.0.0.2@tcp") -> Iterator[str]:
    with run_server([program, "fs", "serve", "--nid", nid, "--name", "bench", "--load", directory,
                     *flags], "ready"):
        yield f"{nid}:/bench"


def measure_command(command: list[str | Path], output_path: str | Path = os.devnull) -> Sample:
    with open(output_path, "wb") as output:
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=output) as child:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start_time
    verify_result(f"wait status of {command}", status, 0)
    return Sample(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure_iperf3(size_mib: int) -> Sample:
    with run_server(["iperf3", "--server", "--one-off", "--forceflush", "--interval", "0",
                     "--bind", "127.0.0.2"], "listening"):
        report = subprocess.check_output(["iperf3", "--client", "127.0.0.2", "--length", "1M",
                                          "--bytes", f"{size_mib}M", "--json"])
    return Sample(size_mib * MIB * 8 / json.loads(report)["end"]["sum_received"]["bits_per_second"])


def race_cat(options: argparse.Namespace) -> Iterator[Row]:
    size_mib = options.cat_mib
    with make_memory_directory() as directory:
        make_large_file(directory / "large", size_mib)
        with serve_directory(options.ulnet, directory) as root:
            command = [options.ulnet, "fs", "cat", f"{root}/large/data"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as cat:
                subprocess.run(["cmp", "-", directory / "large/data"], stdin=cat.stdout, check=True)
            ulnet, iperf3 = run_rounds({"ulnet": functools.partial(measure_command, command),
                                        "iperf3": functools.partial(measure_iperf3, size_mib)},
                                       options.rounds).values()
    yield Row(SETTING, f"`cat` {size_mib:,} MiB", format_rate(size_mib, "MiB", ulnet),
              f"iperf3: {format_rate(size_mib, 'MiB', iperf3)}",
              [Target("iperf3", iperf3.seconds / ulnet.seconds, 0.7)])


def race_delay(options: argparse.Namespace) -> Iterator[Row]:
    with make_memory_directory() as directory:
        source, destination = directory / "source", directory / "destination"
        make_tree(source, options.files)

        def measure_copy(root: str) -> Sample:
            sample = measure_command([options.ulnet, "fs", "cp", "-r", root, destination])
            subprocess.run(["diff", "-r", source, destination], check=True)
            shutil.rmtree(destination)
            return sample

        with (serve_directory(options.ulnet, source) as near_root,
              serve_directory(options.ulnet, source, "--delay", "1", nid="127.0.0.3@tcp") as root):
            delayed, immediate = run_rounds(
                {"delay 1 ms": functools.partial(measure_copy, root),
                 "no delay": functools.partial(measure_copy, near_root)}, options.rounds).values()
    yield Row(f"{SETTING}, `--delay 1`", f"copy {options.files:,} small files",
              format_rate(options.files, "files", delayed),
              f"no delay: {format_rate(options.files, 'files', immediate)}",
              [Target("the rate with no delay", immediate.seconds / delayed.seconds, 0.5)])


def race_scale(options: argparse.Namespace) -> Iterator[Row]:
    counts = [options.entries, options.entries // 10]
    for work, files_per_directory in (("a tree", FILES_PER_DIRECTORY), ("a directory", counts[0])):
        with make_memory_directory() as directory:
            source, output_path = directory / "source", directory / "output"
            for count in counts:
                make_tree(source / str(count), count, max(count // files_per_directory, 1), 0)

            def measure_find(root: str, count: int) -> Sample:
                sample = measure_command(
                    [options.ulnet, "fs", "find", f"{root}/{count}", "-type", "f"], output_path)
                unique_count = subprocess.check_output(
                    ["sh", "-c", 'LC_ALL=C sort -u "$0" | wc -l', output_path])
                verify_result("number of files found", int(unique_count), count)
                return sample

            with serve_directory(options.ulnet, source) as root:
                large, small = run_rounds(
                    {f"{count:,} entries": functools.partial(measure_find, root, count)
                     for count in counts}, options.rounds).values()
        yield Row(SETTING, f"`find` in {work} of {counts[0]:,} files",
                  format_rate(counts[0], "files", large),
                  f"{counts[1]:,} files: {format_rate(counts[1], 'files', small)}",
                  [Target("the time", large.seconds / small.seconds, 12, is_maximum=True),
                   Target("resident", large.peak_memory_mib, 200, is_maximum=True, unit=" MiB")])


HOST_RACES = {"cat": race_cat, "delay": race_delay, "scale": race_scale}
