"""Checks the prerequisites for booting a guest."""

import os
import platform
import shutil
import subprocess

PACKAGE_BY_TOOL = {
    "apt-get": "apt",
    "busybox": "busybox-static",
    "cpio": "cpio",
    "ip": "iproute2",
    "modprobe": "kmod",
    "qemu-system-x86_64": "qemu-system-x86",
    "setpriv": "util-linux",
}


def get_skip_reason() -> str | None:
    """Returns the reason to skip tests that need a guest, or None if they can run."""
    if platform.machine() != "x86_64":
        return f"guests run host programs, so the host must be x86_64, not {platform.machine()}"
    if os.geteuid() != 0:
        return "guests need root to create a network namespace"
    missing = [package for tool, package in PACKAGE_BY_TOOL.items() if not shutil.which(tool)]
    if missing:
        return f"guests need these packages: {' '.join(missing)}"
    if not os.path.exists("/dev/net/tun"):
        return "guests need /dev/net/tun"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        return "this machine does not allow new network namespaces"
    return None
