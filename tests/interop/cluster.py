"""A populated file system on ZFS and a kernel client, which consecutive test classes share."""

import os
import re
import tempfile
from pathlib import Path
from typing import ClassVar

from tests.conformance.clients import MountClient, Shell, UlnetClient
from tests.guest import Guest, Network, Process

from .case import InteropCase, shared_fixtures
from .file_system import KernelClient, ZfsFileSystem
from .lustre import KernelNode, Lustre
from .populate import create_conformance_tree, create_migrating_directory, create_special_files

CLUSTER_LIFETIME = 3600.0
EVICTION_PATTERN = re.compile(r"evicting|[1-9]\d* (was|were) evicted")


class Cluster:
    """Two MDTs and three OSTs. The client has its own guest, so it takes part in recovery."""

    _current: ClassVar["Cluster | None"] = None

    def __init__(self, lustre: Lustre) -> None:
        self.lustre = lustre
        self.network = shared_fixtures.enter_context(Network(CLUSTER_LIFETIME))
        self.server = self._boot(memory_mib=4096)
        self.fs = shared_fixtures.enter_context(
            ZfsFileSystem(self.server, self.server.add_net("tcp"), ost_count=3, mdt_count=2))
        self.client = KernelClient(self._boot(memory_mib=2048), self.fs.source)
        self.client.node.add_net("tcp")
        self.client.mount()
        create_conformance_tree(self.fs, self.client)
        create_migrating_directory(self.fs, self.client, "migrating")
        create_special_files(self.client, "special")

    @classmethod
    def get(cls, lustre: Lustre) -> "Cluster":
        if cls._current is None or cls._current.lustre != lustre:
            shared_fixtures.close()
            cls._current = Cluster(lustre)
            shared_fixtures.callback(setattr, cls, "_current", None)
        return cls._current

    def _boot(self, memory_mib: int) -> KernelNode:
        guest = shared_fixtures.enter_context(Guest(self.network, memory_mib=memory_mib))
        return KernelNode(guest, self.lustre)


class CachingReader:
    """Controls caching_reader.cpp."""

    def __init__(self, process: Process, directory: Path) -> None:
        self.ost_rpc_count = 0
        self._process = process
        self._directory = directory
        self._requests = open(directory / "requests", "w", buffering=1)

    def read(self, path: str, keep_open: bool = False) -> bytes:
        self._requests.write(f"{'keep' if keep_open else 'read'} {path}\n")
        error_number, self.ost_rpc_count = map(int, self._process.wait_for("done").split()[1:])
        if error_number != 0:
            raise OSError(error_number, self._process.output, path)
        return (self._directory / "content").read_bytes()

    def close(self) -> None:
        self._requests.close()
        if self._process.wait().status != 0:
            raise self._process.make_error("failed")


class ClusterCase(InteropCase):
    """A test fails if it leaves an export behind, or a server evicts a client or logs an error."""

    fs: ClassVar[ZfsFileSystem]
    mount: ClassVar[KernelClient]
    kernel_client: ClassVar[MountClient]
    ulnet_client: ClassVar[UlnetClient]

    @classmethod
    def get_unsupported_reason(cls) -> str | None:
        return None if cls.lustre.has_module("osd_zfs") else "tests of files need osd_zfs.ko"

    @classmethod
    def start_guests(cls) -> None:
        cluster = Cluster.get(cls.lustre)
        cls.network, cls.kernel = cluster.network, cluster.server
        cls.fs, cls.mount = cluster.fs, cluster.client
        cls.kernel_client = cls.make_mount_client(cls.mount)
        cls.ulnet_client = cls.make_ulnet_client()

    @classmethod
    def make_mount_client(cls, mount: KernelClient) -> MountClient:
        return MountClient(mount.node.guest, mount.mount_point, cls.lustre.environment)

    @classmethod
    def make_ulnet_client(cls, control_socket: str = "") -> UlnetClient:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        return UlnetClient(Shell(directory, cls.network.host), cls.ulnet_path, cls.fs.source,
                           control_socket)

    def setUp(self) -> None:
        for node in self.kernel, self.mount.node:
            node.read_log_errors()
        self.permanent_uuids = self.fs.read_client_uuids()
        self.addCleanup(self.assert_servers_clean)

    def list_new_clients(self) -> set[str]:
        """Omits the targets, which are clients of each other."""
        return {uuid for uuid in self.fs.read_client_uuids() - self.permanent_uuids
                if not uuid.startswith(self.fs.name)}

    def assert_servers_clean(self) -> None:
        self.assertEqual(self.list_new_clients(), set())
        log = self.kernel.guest.read_dmesg()
        self.assertNotRegex(log, EVICTION_PATTERN)
        self.assert_clean_log(self.kernel)

    def make_directory(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory()))

    def make_remote_directory(self) -> str:
        """Returns the path of a new directory on the first MDT."""
        path = self.id().rsplit(".", 1)[1]
        self.mount.check(f"lfs mkdir -i 0 {path}")
        return path

    def start_reader(self, source: str | None = None) -> CachingReader:
        directory = self.make_directory()
        os.mkfifo(directory / "requests")
        process = self.host.start(
            f"exec <{directory}/requests; {self.ulnet_path.parent}/caching-reader "
            f"{self.host.address.ipv4}@tcp {source or self.fs.source} {directory}/content")
        reader = CachingReader(process, directory)
        self.addCleanup(reader.close)
        process.wait_for("ready")
        return reader

    def assert_reads_current_content(self, reader: CachingReader, path: str,
                                     keep_open: bool = False) -> None:
        # First, so that the kernel client's read cannot flush its dirty data.
        actual = reader.read(path, keep_open)
        expected = self.kernel_client.run("cat", path).stdout
        self.assertEqual((len(actual), actual == expected), (len(expected), True), path)
