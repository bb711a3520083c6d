"""Reading continues while targets restart or are added, and after an eviction."""

from tests.conformance import tree

from .cluster import ClusterCase

RECOVERY_TIMEOUT = 400.0


class Mounting(ClusterCase):
    def test_the_second_mgs_nid_is_used_if_the_first_is_absent(self) -> None:
        absent_nid = f"{self.network.new_address().ipv4}@tcp"
        self.assert_reads_current_content(self.start_reader(f"{absent_nid}:{self.fs.source}"),
                                          "tree/layouts/striped")

    def test_a_subdirectory_becomes_the_root(self) -> None:
        reader = self.start_reader(f"{self.fs.source}/tree/remote")
        expected = tree.ENTRY_BY_PATH["remote/file"].generate_content()
        self.assertEqual(reader.read("file"), expected)
        self.assertEqual(reader.read("back/../file"), expected)
        with self.assertRaises(OSError):
            reader.read("../layouts/plain")


class Restarts(ClusterCase):
    """Runs after the other classes, and its tests in name order: the last one adds an OST."""

    # The servers and the kernel client cause these too, when ulnet is not running.
    expected_errors = ("not available for connect", "to node 0@lo failed",
                       "Connection to MGS (at 0@lo) was lost", "target_handle_connect()) Skipped")

    def restart_and_wait(self, target: str) -> None:
        self.fs.restart_target(target)
        self.wait_until(lambda: self.fs.read_recovery_status(target) == "COMPLETE",
                        f"{target} has recovered", RECOVERY_TIMEOUT)

    def assert_copy_survives_restart(self, target: str) -> None:
        copy = self.make_directory() / "copy"
        process = self.host.start(
            self.make_command(f"fs cp -a --bwlimit 1M {self.fs.source}/tree {copy}"))
        self.addCleanup(process.terminate)
        self.wait_until((copy / "layouts").exists, "the copy has started")
        self.restart_and_wait(target)
        self.assertEqual(process.wait(RECOVERY_TIMEOUT).status, 0, process.output)
        self.assertIn(target, process.output)  # shows that the copy has noticed the restart
        self.assertEqual(tree.scan_tree(str(copy)), tree.describe_tree())

    def test_1_an_ost_restarts_in_mid_copy(self) -> None:
        self.assert_copy_survives_restart("OST0001")

    def test_2_the_mdt_and_mgs_restart_in_mid_copy(self) -> None:
        self.assert_copy_survives_restart("MDT0000")

    def test_3_locks_and_opens_are_replayed(self) -> None:
        directory = self.make_remote_directory() + "/remote"
        cached, removed = f"{directory}/cached", f"{directory}/removed"
        self.mount.check(f"lfs mkdir -i 1 {directory}; lfs setstripe -i 0 {cached}; "
                         f"lfs setstripe {tree.DOM} {removed}; "
                         f"echo first >{cached}; echo content >{removed}; sync")
        reader = self.start_reader()
        reader.read(cached)
        reader.read(removed, keep_open=True)
        self.mount.check(f"rm {removed}")
        for target in "OST0000", "MDT0001":
            self.restart_and_wait(target)
        self.assertEqual(reader.read(removed, keep_open=True), b"content\n")
        self.mount.check(f"echo second >>{cached}")
        self.assertEqual(reader.read(cached), b"first\nsecond\n")
        self.mount.check(f"echo third >{removed}; mv {removed} {cached}")
        self.assertEqual(reader.read(cached), b"third\n")

    def test_4_an_evicted_client_drops_its_cache(self) -> None:
        path = f"{self.make_remote_directory()}/file"
        self.mount.check(f"echo first >{path}")
        reader = self.start_reader()
        reader.read(path)
        for uuid in self.list_new_clients():
            self.kernel.guest.run(self.lustre.make_command(
                f"lctl set_param 'mdt.*.evict_client={uuid}' 'obdfilter.*.evict_client={uuid}'"))
        self.assertIn("evicting", self.kernel.guest.read_dmesg(clear=True))
        self.mount.check(f"echo second >{path}")
        # As with a kernel client, the cache is stale until a ping or a request shows the eviction.
        self.wait_until(lambda: reader.read(path) == b"second\n", "the new content is read")
        self.kernel.guest.read_dmesg(clear=True)

    def test_5_an_ost_is_added_while_connected(self) -> None:
        path = f"{self.make_remote_directory()}/file"
        reader = self.start_reader()
        reader.read("tree/layouts/striped")
        self.fs.start_target("OST0007")
        self.mount.check(f"until lfs setstripe -o 7 {path}; do sleep 1; done; seq 9999 >{path}")
        self.assert_reads_current_content(reader, path)
