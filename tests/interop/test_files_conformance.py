"""The conformance suite, for the pairs of client and server that need guests."""

import os
import shlex
import tempfile

from tests.conformance import reading, tree

from .cluster import ClusterCase
from .file_system import KernelClient


class KernelClientOnZfs(ClusterCase, reading.Reading):
    """The reference, which shows that the suite expects the right results."""

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.client = cls.kernel_client


class KernelClientOnMemory(ClusterCase, reading.Reading):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        directory = cls.enterClassContext(tempfile.TemporaryDirectory())
        os.chmod(directory, 0o755)
        tree.create_tree(f"{directory}/tree")
        nid = f"{cls.host.add_address().ipv4}@tcp"
        server = cls.host.start(shlex.join([
            str(cls.ulnet_path), "fs", "serve", "--nid", nid, "--name", "memory", "--load",
            directory, *tree.make_serve_flags()]))
        cls.addClassCleanup(server.terminate)
        server.wait_for("ready")
        cls.client = cls.make_mount_client(
            cls.enterClassContext(KernelClient(cls.mount.node, f"{nid}:/memory", "/run/memory")))

    def tearDown(self) -> None:
        self.assert_clean_log(self.mount.node)


class UlnetOnZfs(ClusterCase, reading.Reading):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.client = cls.ulnet_client


class UlnetOnZfsThroughDaemon(ClusterCase, reading.Permissions):
    """The users have no privileged port, so only the daemon can reach the servers."""

    CONTROL_SOCKET = "@ulnet-files"

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.client = cls.make_ulnet_client(cls.CONTROL_SOCKET)

    def setUp(self) -> None:
        super().setUp()
        self.start_server(f"{self.host.address.ipv4}@tcp",
                          flags=f"--control {self.CONTROL_SOCKET} --allow-fs {self.fs.source}")
