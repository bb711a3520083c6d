"""The races of bench/files.py against the kernel client. Both clients run in one guest."""

import argparse
import contextlib
import functools
import json
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.guest import Guest, Network
from tests.interop.file_system import KernelClient, ZfsFileSystem
from tests.interop.lustre import KernelNode, Lustre

from .files_race import (CHECKSUM_SCRIPT, LARGE_FILE_LAYOUT, MIB, PROCESS_COUNT, Row, Sample,
                         Target, format_rate, make_large_file, make_tree, run_rounds,
                         verify_result)

OST_COUNT = 3
TIMEOUT_SECONDS = 1200
KERNEL_TUNING = ("debug=0 osc.*.checksums=1 osc.*.max_rpcs_in_flight=32 "
                 "mdc.*.max_rpcs_in_flight=64 llite.*.statahead_max=512")
# Older versions lack the first. The second fails if the server allows fewer.
OPTIONAL_KERNEL_TUNING = "llite.*.hybrid_io=1 mdc.*.max_mod_rpcs_in_flight=50"
IN_PARALLEL = f"printf '%s\\n' small/* | xargs -P {PROCESS_COUNT} -I @"
PARALLEL_NAME = f"{PROCESS_COUNT} processes"
PLAIN_COPY, LFS_THREADS = "`cp -r`", "`lfs find --threads`"


@dataclass(frozen=True)
class Work:
    """Scripts run in the mount point. They copy into /run/copy, or print each file's name."""

    description: str
    ulnet_arguments: str
    kernel_scripts: dict[str, str]
    copied_directory: str | None = None


WORKS = {
    "copy": Work("copy {files:,} small files", "cp -r $root/small/. /run/copy",
                 {PARALLEL_NAME: f"{IN_PARALLEL} cp -r @ /run/copy"}, "small"),
    "find": Work("`find -size`", "find $root/small -type f -size +1k",
                 {LFS_THREADS: f"lfs find small --threads {PROCESS_COUNT} -type f -size +1k",
                  "`find`": "find small -type f -size +1k",
                  PARALLEL_NAME: f"{IN_PARALLEL} find @ -type f -size +1k"}),
    "du": Work("`du -a`", "du -a $root/small",
               {"`du`": "du -a small", PARALLEL_NAME: f"{IN_PARALLEL} du -a @"}),
    "ls": Work("`ls -lR`", "ls -lR $root/small",
               {"`ls`": "ls -lR small", PARALLEL_NAME: f"{IN_PARALLEL} ls -l @"}),
    "large": Work("copy {size_mib:,} MiB", "cp $root/large/data /run/copy",
                  {"`cp`": "cp large/data /run/copy",
                   "direct I/O": "dd if=large/data of=/run/copy/data bs=64M iflag=direct"},
                  "large"),
}


class Testbed:
    """The clients' guest, and the servers: `ulnet fs serve` on the host, or ZFS in a guest."""

    def __init__(self, cleanup: contextlib.ExitStack, options: argparse.Namespace,
                 has_real_servers: bool) -> None:
        self.options = options
        self.has_real_servers = has_real_servers
        self.file_count: int = options.zfs_files if has_real_servers else options.files
        self._cleanup = cleanup
        self._source = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ulnet-")))
        make_tree(self._source / "small", self.file_count)
        make_large_file(self._source / "large", options.large_mib)

        self._network = cleanup.enter_context(Network(lifetime=4 * 3600))
        node = self._boot_node()
        node.add_net()
        self._guest = node.guest
        self._root = self._start_zfs_servers() if has_real_servers else self._start_fs_serve()
        self._client = cleanup.enter_context(KernelClient(node, self._root))
        self._client.check(f"set -f; lctl set_param {KERNEL_TUNING}; "
                           f"lctl set_param {OPTIONAL_KERNEL_TUNING} || true")
        if has_real_servers:
            self._fill_file_system()

        self._ulnet_address = self._network.new_address().ipv4
        # Otherwise the guest would page the programs in from the host during a measurement.
        self._client.check(f"ip address add {self._ulnet_address}/24 dev eth0; "
                           f"cp {shlex.quote(str(options.ulnet))} /run/ulnet; "
                           "cat $(ldd /run/ulnet | grep -o '/[^ ]*') $(which cp dd du find lfs "
                           "ls xargs) >/dev/null; "
                           f"/run/ulnet fs ls --source {self._ulnet_address}@tcp {self._root}")

    def _boot_node(self) -> KernelNode:
        guest = self._cleanup.enter_context(Guest(self._network, memory_mib=3072))
        return KernelNode(guest, Lustre(self.options.lustre))

    def _start_fs_serve(self) -> str:
        nid = f"{self._network.host.address.ipv4}@tcp"
        self._network.host.start(shlex.join(
            [str(self.options.ulnet), "fs", "serve", "--nid", nid, "--name", "bench",
             "--osts", str(OST_COUNT), "--load", str(self._source),
             "--setstripe", f"large/*={LARGE_FILE_LAYOUT}"])).wait_for("ready")
        return f"{nid}:/bench"

    def _start_zfs_servers(self) -> str:
        node = self._boot_node()
        servers = self._cleanup.enter_context(
            ZfsFileSystem(node, node.add_net(), "bench", ost_count=OST_COUNT))
        servers.run_lctl("set_param debug=0")
        return servers.source

    def _fill_file_system(self) -> None:
        subprocess.run(["tar", "-cf", self._guest.shared / "source.tar", "-C", self._source, "."],
                       check=True)
        self._client.check(
            f"mount_point=$PWD; mkdir small large; lfs setstripe {LARGE_FILE_LAYOUT} large; "
            "mkdir /run/source; cd /run/source; tar -xf /run/shared/source.tar; "
            f"{IN_PARALLEL} cp -r @ $mount_point/small; cp large/data $mount_point/large; "
            "cd /; rm -r /run/source; sync -f $mount_point", TIMEOUT_SECONDS)

    def measure_script(self, work: Work, script: str) -> Sample:
        """The CPU time is that of the whole guest, since the kernel client has its own threads."""
        self._client.release_locks()
        output = self._client.check(
            f"root={self._root}; rm -rf /run/copy /run/output; mkdir /run/copy; "
            f"read -r start </proc/uptime; ({script}) >>/run/output; read -r end </proc/uptime; "
            "echo $start $end", TIMEOUT_SECONDS)
        start, start_idle, end, end_idle = map(float, output.split()[-4:])
        self._verify(work)
        return Sample(end - start, (end - start) - (end_idle - start_idle))

    def measure_ulnet(self, work: Work) -> Sample:
        name, arguments = work.ulnet_arguments.split(" ", 1)
        return self.measure_script(
            work, f"/run/ulnet fs {name} --source {self._ulnet_address}@tcp {arguments}")

    def measure_iperf3(self) -> Sample:
        address = self._network.host.address.ipv4
        server = self._network.host.start(f"iperf3 -s --one-off --forceflush --bind {address}")
        server.wait_for("listening")
        report = self._guest.check(f"iperf3 -c {address} --reverse --length 1M --time 2 --json")
        server.wait()
        bit_rate = json.loads(report)["end"]["sum_received"]["bits_per_second"]
        return Sample(self.options.large_mib * MIB * 8 / bit_rate)

    def _verify(self, work: Work) -> None:
        if work.copied_directory is None:
            # Parallel processes split each other's lines. Only a file's name has an "f".
            count = self._guest.check("tr -cd f </run/output | wc -c")
            verify_result("number of files listed", int(count), self.file_count)
        else:
            expected = subprocess.check_output(CHECKSUM_SCRIPT, shell=True, text=True,
                                               cwd=self._source / work.copied_directory)
            actual = self._guest.check(f"cd /run/copy; {CHECKSUM_SCRIPT}", TIMEOUT_SECONDS)
            verify_result("checksum of the copy", actual, expected)


def race_work(testbed: Testbed, work: Work) -> Row:
    options = testbed.options
    is_large = work.copied_directory == "large"
    kernel_names = frozenset(work.kernel_scripts)
    if Lustre(options.lustre).version < (2, 17):
        kernel_names -= {LFS_THREADS}
    contestants: dict[str, Callable[[], Sample]] = {
        "ulnet": functools.partial(testbed.measure_ulnet, work)}
    for name in sorted(kernel_names):
        contestants[name] = functools.partial(
            testbed.measure_script, work, work.kernel_scripts[name])
    if testbed.has_real_servers and work.copied_directory == "small":
        contestants[PLAIN_COPY] = functools.partial(
            testbed.measure_script, work, "cp -r small/. /run/copy")
    if is_large and not testbed.has_real_servers:
        contestants["iperf3"] = testbed.measure_iperf3

    samples = run_rounds(contestants, options.rounds, kernel_names)
    (kernel_name,) = kernel_names & samples.keys()
    ulnet, kernel = samples["ulnet"], samples[kernel_name]
    min_ratio = 1 if testbed.has_real_servers else 1.5 if is_large else 4
    targets = [Target("the kernel's best", kernel.seconds / ulnet.seconds, min_ratio)]
    for name, limit in ((PLAIN_COPY, 2), ("iperf3", 0.85)):
        if name in samples:
            targets.append(Target(name, samples[name].seconds / ulnet.seconds, limit))
    if testbed.has_real_servers:
        targets.append(
            Target("its CPU time", ulnet.cpu_seconds / kernel.cpu_seconds, 1 / 3, is_maximum=True))
    amount, unit = (options.large_mib, "MiB") if is_large else (testbed.file_count, "files")
    return Row("Guest, ZFS servers" if testbed.has_real_servers else "Guest, `fs serve`",
               work.description.format(files=testbed.file_count, size_mib=options.large_mib),
               format_rate(amount, unit, ulnet),
               f"{kernel_name}: {format_rate(amount, unit, kernel)}", targets,
               has_alternatives="iperf3" in samples)


def race_kernel(has_real_servers: bool, options: argparse.Namespace) -> Iterator[Row]:
    with contextlib.ExitStack() as cleanup:
        testbed = Testbed(cleanup, options, has_real_servers)
        for name in options.works:
            yield race_work(testbed, WORKS[name])


GUEST_RACES = {"guest": functools.partial(race_kernel, False),
               "zfs": functools.partial(race_kernel, True)}
