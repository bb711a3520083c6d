"""A complete Lustre file system on one guest, in memory (osd_wbcfs) or on ZFS.

    nid = node.add_net("tcp")
    with FileSystem(node, nid) as fs, KernelClient(other_node, fs.source) as client:
        client.run_lfs("df")
        fs.stop_target("OST0001")
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from tests.guest import TIMEOUT

from .lustre import KernelNode, Lustre

CLIENT_MODULES = ["ptlrpc", "mgc", "lmv", "mdc", "osc", "lov", "lustre"]
SERVER_MODULES = [*CLIENT_MODULES, "mgs", "mdt", "mdd", "lod", "osp", "ofd"]

# Lustre's fault injection: fail_loc values, and the flag that limits a fault to one hit.
DROP_MDT_STATFS, DELAY_OST_START, PAUSE_REQUESTS, ONCE = 0x11e, 0x247, 0x50a, 0x80000000


def get_file_system_skip_reason(lustre: Lustre) -> str | None:
    """Returns the reason that `lustre` cannot run a file system, or None."""
    if lustre.has_module("osd_wbcfs"):
        return None
    return "a file system needs osd_wbcfs.ko, and the server and client modules"


def _load_modules(node: KernelNode, modules: list[str]) -> None:
    for module in modules:
        node.load_module(module)


def _mount(node: KernelNode, arguments: str, mount_point: str, environment: str = "") -> None:
    command = node.lustre.make_command(f"mount.lustre -n {arguments} {mount_point}")
    node.guest.check(f"mkdir -p {mount_point} && {environment} {command}")


class FileSystem:
    """A context manager: an MGS with MDT0000, more MDTs, and OSTs. Add the node's nets first.

    The server modules hold references to LNet, so `KernelNode.stop` cannot unconfigure it.
    """

    def __init__(self, node: KernelNode, mgs_nid: str, name: str = "demo",
                 ost_count: int = 2, mdt_count: int = 1) -> None:
        self.node = node
        self.mgs_nid = mgs_nid
        self.name = name
        self.targets = [*(f"MDT{index:04x}" for index in range(mdt_count)),
                        *(f"OST{index:04x}" for index in range(ost_count))]
        self._running_targets: list[str] = []

    @property
    def source(self) -> str:
        """The mount source, MGSNID:/FSNAME."""
        return f"{self.mgs_nid}:/{self.name}"

    def start_target(self, target: str) -> None:
        """Starts a new, empty target. A stopped target cannot be restarted."""
        settings = {"FSNAME": self.name, "MGS_NID": self.mgs_nid, "TGT_TYPE": target[:3],
                    "INDEX": int(target[3:], 16), "PRIMARY_MDT": int(target == "MDT0000")}
        environment = " ".join(f"OSD_WBC_{key}={value}" for key, value in settings.items())
        _mount(self.node, "lustre-wbcfs", self._get_mount_point(target), environment)
        self._running_targets.append(target)

    def stop_target(self, target: str) -> None:
        self._running_targets.remove(target)
        self.node.guest.check(f"umount -n -f {self._get_mount_point(target)}")

    def run_lctl(self, arguments: str) -> str:
        return self.node.run_tool(f"lctl {arguments}")

    @contextmanager
    def inject_fault(self, location: int, value: int = 0) -> Iterator[None]:
        self.run_lctl(f"set_param fail_val={value} fail_loc={location:#x}")
        try:
            yield
        finally:
            self.run_lctl("set_param fail_loc=0")

    def read_client_uuids(self) -> set[str]:
        """Returns the UUIDs of the clients that are connected to the MGS or to a target."""
        # A NID's export file remains after its last client disconnects, and reading it fails.
        command = self.node.lustre.make_command(
            "lctl get_param -n '*.*.exports.*.uuid' 2>/dev/null")
        return set(self.node.guest.run(command).output.split())

    def _get_mount_point(self, target: str) -> str:
        return f"/run/{self.name}-{target}"

    def _disable_identity_upcall(self) -> None:
        """The guest has no helper to look up a user's groups."""
        self.run_lctl(f"set_param 'mdt.{self.name}-*.identity_upcall=NONE'")

    def _load_back_end(self) -> None:
        self.node.load_module("osd_wbcfs")

    def __enter__(self) -> Self:
        self._load_back_end()
        _load_modules(self.node, SERVER_MODULES)
        for target in self.targets:
            self.start_target(target)
        self._disable_identity_upcall()
        return self

    def __exit__(self, *_: object) -> None:
        """The targets are destroyed with their guest, which is faster than stopping them."""


class ZfsFileSystem(FileSystem):
    """Each target is a pool on a sparse file, so it keeps its clients' records over a restart."""

    def start_target(self, target: str) -> None:
        """Formats and starts a new target."""
        pool = f"{self.name}-{target}"
        self.node.guest.check(f"truncate -s 8G /run/{pool}.img")
        self.node.run_tool(f"zpool create -o cachefile=none -O canmount=off -O checksum=off "
                           f"-m none {pool} /run/{pool}.img")
        mgs_flag = "--mgs" if target == "MDT0000" else f"--mgsnode={self.mgs_nid}"
        # Stored, because a restarted MDT needs it before it replays an open.
        upcall_flag = "--param mdt.identity_upcall=NONE" if target.startswith("MDT") else ""
        self.node.run_tool(
            f"mkfs.lustre --quiet --fsname={self.name} --backfstype=zfs --{target[:3].lower()} "
            f"--index={int(target[3:], 16)} {mgs_flag} {upcall_flag} {pool}/target")
        self._mount_target(target)
        self._running_targets.append(target)

    def restart_target(self, target: str) -> None:
        """Restarts `target`, which then waits for its connected clients to reconnect."""
        self.node.guest.check(f"umount -n {self._get_mount_point(target)}")
        self._mount_target(target)

    def read_recovery_status(self, target: str) -> str:
        return self.run_lctl(f"get_param -n '*.{self.name}-{target}.recovery_status'").split()[1]

    def _mount_target(self, target: str) -> None:
        _mount(self.node, f"{self.name}-{target}/target", self._get_mount_point(target))

    def _load_back_end(self) -> None:
        self.node.load_module("spl", "spl_hostid=1")
        # By default, ZFS suspends a pool if a busy host stalls the guest for 10 s, and its periodic
        # writes take much of an emulated CPU.
        self.node.load_module("zfs", f"zfs_arc_max={256 << 20} zfs_multihost_fail_intervals=0 "
                                     "zfs_multihost_interval=20000 zfs_txg_timeout=30")
        self.node.load_module("osd_zfs")


class KernelClient:
    """A context manager that mounts a file system, on its servers' node or on another."""

    def __init__(self, node: KernelNode, source: str, mount_point: str = "/run/lustre") -> None:
        self.node = node
        self.source = source
        self.mount_point = mount_point

    def run_lfs(self, arguments: str) -> str:
        """Runs lfs on the mount point and returns its output. The command must succeed."""
        return self.node.run_tool(f"lfs {arguments} {self.mount_point}")

    def make_command(self, script: str) -> str:
        """Returns a command that runs `script` in the mount point, with Lustre's tools on PATH."""
        return f"export {self.node.lustre.environment}; set -e; cd {self.mount_point}; {script}"

    def check(self, script: str, timeout: float = TIMEOUT) -> str:
        """Returns the output of `script`, all of whose commands must succeed."""
        return self.node.guest.check(self.make_command(script), timeout)

    def release_locks(self) -> None:
        """The unmount is forced, and the servers would evict a client that holds locks."""
        self.node.run_tool("lctl set_param 'ldlm.namespaces.*.lru_size=clear'")

    def mount(self) -> None:
        _load_modules(self.node, CLIENT_MODULES)
        _mount(self.node, f"-o user_xattr {shlex.quote(self.source)}", self.mount_point)

    def __enter__(self) -> Self:
        self.mount()
        return self

    def __exit__(self, *_: object) -> None:
        self.node.guest.check(f"umount -n -f {self.mount_point}")
