"""Debian's stock kernel, unpacked into a cache, and the initrd that boots it."""

import fcntl
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
BOOT_MODULES = ["virtio_pci", "virtio_net", "virtio_console", "9pnet_virtio", "9p"]


def _check_output(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Kernel:
    release: str
    root: Path  # the unpacked package

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    def make_initrd(self, directory: Path) -> Path:
        """Builds the initrd in `directory`. That is fast, so the result is not cached."""
        initrd_root = directory / "initrd"
        (initrd_root / "modules").mkdir(parents=True)
        shutil.copy(shutil.which("busybox") or "busybox", initrd_root / "busybox")
        shutil.copy(PACKAGE_DIRECTORY / "init.sh", initrd_root / "init")
        (initrd_root / "init").chmod(0o755)

        modprobe = [shutil.which("modprobe") or "modprobe", "-d", str(self.root)]
        load_order = _check_output(
            *modprobe, "-S", self.release, "--show-depends", "-a", *BOOT_MODULES)
        modules = dict.fromkeys(re.findall(r"^insmod (.*\.ko\S*)", load_order, re.MULTILINE))
        for index, module in enumerate(modules):
            shutil.copy(module, initrd_root / "modules" / f"{index:02}-{Path(module).name}")

        (initrd_root / "modprobe").write_text(f'#!/bin/sh\nexec {shlex.join(modprobe)} "$@"\n')
        (initrd_root / "modprobe").chmod(0o755)
        agent = [sys.executable, "-I", "-S", str(PACKAGE_DIRECTORY / "agent.py")]
        (initrd_root / "agent").write_text(f"exec {shlex.join(agent)}\n")

        _check_output("sh", "-c", "find . | cpio -o -H newc --quiet >../initrd.cpio",
                      cwd=initrd_root)
        return directory / "initrd.cpio"


@functools.cache
def get_stock_kernel() -> Kernel:
    """Downloads the current kernel package on first use. Nothing is installed."""
    depends = _check_output("apt-cache", "depends", "linux-image-amd64")
    match = re.search(r"linux-image-(\d\S+)", depends)
    if not match:
        raise RuntimeError("apt-cache lists no kernel for linux-image-amd64: run `apt-get update`")
    package, release = match[0], match[1]

    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or PACKAGE_DIRECTORY.parents[1] / "build")
    cache = cache_home / "ulnet-guest"
    cache.mkdir(parents=True, exist_ok=True)
    kernel = Kernel(release, cache / release)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.root.exists():
            with tempfile.TemporaryDirectory(dir=cache) as name:
                download_directory = Path(name)
                _check_output("apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root",
                              package, cwd=download_directory)
                _check_output("dpkg-deb", "-x", next(download_directory.glob("*.deb")),
                              download_directory / "root")
                _check_output("depmod", "-b", download_directory / "root", release)
                # Renamed last, so that a partially unpacked kernel is never used.
                (download_directory / "root").rename(kernel.root)
    return kernel
