"""ulnet reads what a kernel client has written last, and never makes that client wait."""

import errno
import os
import signal
from pathlib import Path

from tests.conformance import tree

from .cluster import ClusterCase

LAYOUTS = {"plain": "-c 1", "striped": "-c 3 -S 64K", "pfl": tree.PFL, "dom": tree.DOM,
           "mirrored": tree.MIRRORS}
# Each leaves other bytes or another size in $file.
CHANGES = {
    "overwrite": "echo changed | dd of=$file bs=100 seek=50 conv=notrunc",
    "append": "seq 30000 >>$file",
    "truncate": "truncate -s 70000 $file",
    "extend": "truncate -s 2M $file",
    "migrate": "lfs migrate -c 2 -S 128K $file; echo migrated >>$file",
}


class Coherence(ClusterCase):
    def create_files(self, line_count: int) -> list[str]:
        """Returns the paths of new files, one for each layout."""
        directory = self.make_remote_directory()
        self.mount.check("".join(
            f"lfs setstripe {layout} {directory}/{name}; seq {line_count} >{directory}/{name};"
            for name, layout in LAYOUTS.items()))
        return [f"{directory}/{name}" for name in LAYOUTS]

    def assert_changes_are_visible(self, keep_open: bool) -> None:
        paths = self.create_files(50000)
        reader = self.start_reader()
        for name, script in {"create": ":", **CHANGES}.items():
            self.mount.check(f"for file in {' '.join(paths)}; do {script}; done")
            for path in paths:
                with self.subTest(name, path=path):
                    self.assert_reads_current_content(reader, path, keep_open)

    def test_changes_to_a_cached_file_are_visible(self) -> None:
        self.assert_changes_are_visible(keep_open=False)

    def test_changes_to_an_open_file_are_visible(self) -> None:
        self.assert_changes_are_visible(keep_open=True)

    def test_an_unchanged_file_is_read_from_the_cache(self) -> None:
        reader = self.start_reader()
        content = reader.read("tree/layouts/striped")
        rpc_count = reader.ost_rpc_count
        self.assertEqual(reader.read("tree/layouts/striped"), content)
        self.assertEqual((rpc_count > 0, reader.ost_rpc_count), (True, rpc_count))

    def test_a_name_follows_replacement_removal_and_migration(self) -> None:
        directory = self.make_remote_directory()
        path = f"{directory}/child/file"
        self.mount.check(f"lfs mkdir -i 0 {directory}/child; echo first >{path}")
        reader = self.start_reader()
        self.assertEqual(reader.read(path), b"first\n")
        self.mount.check(f"echo second >{path}.new; mv {path}.new {path}")
        self.assertEqual(reader.read(path), b"second\n")
        self.mount.check(f"lfs migrate -m 1 -c 2 {directory}/child; echo third >{path}")
        self.assertEqual(reader.read(path, keep_open=True), b"third\n")
        self.mount.check(f"rm {path}")
        with self.assertRaises(OSError) as caught:
            reader.read(path)
        self.assertEqual(caught.exception.errno, errno.ENOENT)
        self.mount.check(f"echo fourth >{path}")
        self.assertEqual(reader.read(path), b"fourth\n")
        self.assertEqual(reader.read(path, keep_open=True), b"third\n")

    def count_dirty_bytes(self) -> int:
        return sum(map(int, self.mount.check("lctl get_param -n '*.*.cur_dirty_bytes'").split()))

    def test_dirty_data_of_the_kernel_client_is_copied(self) -> None:
        self.mount.node.guest.check("sysctl vm.dirty_writeback_centisecs=0")
        self.addCleanup(self.mount.node.guest.check, "sysctl vm.dirty_writeback_centisecs=500")
        paths = self.create_files(30000)
        self.assertGreater(self.count_dirty_bytes(), 0)
        command = "stat -c '%s %Y'"
        self.assertEqual(self.ulnet_client.check(command, *paths),
                         self.kernel_client.check(command, *paths))
        self.assertGreater(self.count_dirty_bytes(), 0)
        directory = os.path.dirname(paths[0])
        self.assertEqual(self.ulnet_client.scan_tree(directory),
                         self.kernel_client.scan_tree(directory))

    def test_a_released_file_is_restored(self) -> None:
        if not self.lustre.has_tool("lhsmtool_posix"):
            self.skipTest("HSM needs lhsmtool_posix")
        path = f"{self.make_remote_directory()}/file"
        self.fs.run_lctl("set_param 'mdt.*.hsm_control=enabled' 'mdt.*.hsm.loop_period=1'")
        copytool = self.mount.node.guest.start(self.mount.make_command(
            f"exec lhsmtool_posix --hsm-root $(mktemp -d) {self.mount.mount_point}"))
        self.addCleanup(copytool.terminate)
        copytool.wait_for("waiting for message")
        expected = self.mount.check(f"seq 50000 | tee {path}; lfs hsm_archive {path}")
        self.mount.check(f"until lfs hsm_state {path} | grep archived; do sleep 1; done; "
                         f"lfs hsm_release {path}")
        self.assertEqual(self.ulnet_client.check("stat -c %s", path), f"{len(expected)}\n")
        self.assertIn(" released ", self.mount.check(f"lfs hsm_state {path}"))
        self.assertTrue(self.ulnet_client.check("cat", path) == expected)
        self.assertNotIn(" released ", self.mount.check(f"lfs hsm_state {path}"))

    def test_a_stopped_copy_holds_nothing_and_then_continues(self) -> None:
        directory = self.make_remote_directory()
        self.mount.check(f"cd {directory}; for n in $(seq 8); do seq 100000 >$n; done")
        expected = self.kernel_client.scan_tree(directory)
        copy = self.make_directory() / "copy"
        # Without job control the process group is orphaned, and SIGTSTP would not stop it.
        command = self.make_command(f"fs cp -av --bwlimit 1M {self.fs.source}/{directory} {copy}")
        job = self.host.start(
            f"set -m; setpriv --pdeathsig KILL {command} & echo pid $!; wait -f $!")
        self.addCleanup(job.kill)
        pid = int(job.wait_for("pid").split()[1])
        self.wait_until(copy.exists, "the copy has started")
        self.assertTrue(self.list_new_clients())
        os.kill(pid, signal.SIGTSTP)
        self.wait_until(lambda: "T (stopped)" in Path(f"/proc/{pid}/status").read_text(),
                        "the copy has stopped")
        self.assertEqual(self.list_new_clients(), set())
        # Each would wait for a lock of the stopped process, until its eviction.
        self.mount.check(f"chmod 755 {directory}; chmod 644 {directory}/*; touch {directory}")
        os.kill(pid, signal.SIGCONT)
        self.assertEqual(job.wait().status, 0, job.output)
        self.assertEqual(tree.scan_tree(str(copy)), expected)
