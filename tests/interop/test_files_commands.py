"""The commands on files print what coreutils and lfs print on a kernel client."""

from tests.conformance import tree
from tests.conformance.reading import select_paths

from .cluster import ClusterCase

READABLE_SPECIAL_FILES = [f"special/{name}" for name in
                          ("composite_default", "plain_default", "no_layout", "device")]


class Commands(ClusterCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        # Block counts are final once ZFS has committed the data, and no lock caches older ones.
        cls.mount.check("sync")
        cls.kernel.run_tool("zpool sync")
        cls.mount.release_locks()

    def assert_same_output(self, command: str, *paths: str, is_ordered: bool = True) -> None:
        with self.subTest(command, path=paths[0]):
            actual, expected = (client.check(command, *paths).splitlines()
                                for client in (self.ulnet_client, self.kernel_client))
            self.assertTrue(expected)
            (self.assertEqual if is_ordered else self.assertCountEqual)(actual, expected)

    def test_ls(self) -> None:
        for flags in "-lR", "-anis --full-time", "-lhS":
            self.assert_same_output(f"ls {flags}", "tree", "tree/layouts", "migrating")
        self.assert_same_output("ls -l", "special")

    def test_stat(self) -> None:
        self.assert_same_output("stat -c '%N %F %A %s %b %h %i %u %g %t:%T %Y %Z %W'",
                                *select_paths(lambda entry: not entry.path.startswith("many/")),
                                "migrating", "special/foreign_file", *READABLE_SPECIAL_FILES)

    def test_du(self) -> None:
        # Which of a file's hard links counts depends on the order of the traversal.
        directories = [f"tree/{name}" for name in ("layouts", "sparse", "striped", "many")]
        for flags in "-a", "-h --apparent-size", "--inodes -d 1":
            self.assert_same_output(f"du {flags}", *directories, "migrating", is_ordered=False)
        self.assert_same_output("du -s", "tree")

    def test_find(self) -> None:
        for predicates in ["-type d", "-type f -size -2k", "-type f ! -size -600k", "--ost 0,2",
                           f"--pool {tree.POOL}", "-mdt 1", "-mdt-count 2", "-stripe-count +1",
                           "-type f -stripe-size 64k", "-layout mdt", "-mirror-count 2",
                           "-component-count +2", "-perm -0444 -gid 5678", "-links +2",
                           "-maxdepth 2 -mtime +365"]:
            self.assert_same_output(f"find {predicates}", "tree", is_ordered=False)

    def test_getstripe(self) -> None:
        files = [f"tree/{entry.path}" for entry in tree.LAYOUTS if entry.size or entry.layout]
        for flags in "", "-v", "-y", "-c", "-S", "-i":
            self.assert_same_output(f"getstripe {flags}", *files)
        self.assert_same_output("getstripe", "special/foreign_file", "special/no_layout")
        self.assert_same_output("getstripe -d", *READABLE_SPECIAL_FILES[:2], "tree", ".")

    def test_getdirstripe_and_path2fid(self) -> None:
        directories = ["tree", "tree/remote", "tree/striped/crush", "migrating"]
        for command in "getdirstripe", "getdirstripe -y", "path2fid":
            self.assert_same_output(command, *directories)
        self.assert_same_output("getdirstripe -D", "special/composite_default")
        self.assert_same_output("getdirstripe", "special/foreign_directory")

    def test_cp_of_a_migrating_directory(self) -> None:
        expected = self.kernel_client.scan_tree("migrating")
        self.assertEqual(len(expected), 16)
        self.assertEqual(self.ulnet_client.scan_tree("migrating"), expected)
        names = [f"migrating/{name}" for name in expected]
        self.assert_same_output("cat", *names)

    def test_a_file_without_a_layout_is_empty(self) -> None:
        self.assertEqual(self.ulnet_client.check("cat", "special/no_layout"), "")

    def test_foreign_layouts_are_refused_by_name(self) -> None:
        for command, path in ("cat", "foreign_file"), ("ls", "foreign_directory"):
            output = self.ulnet_client.run(command, f"special/{path}")
            self.assertNotEqual(output.status, 0)
            self.assertRegex(output.stderr.replace(path, ""), "foreign")
