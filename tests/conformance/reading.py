"""What every client must read from every server that holds tree.py's tree in `tree`."""

import os
import re
import stat
import unittest
from collections.abc import Callable
from typing import ClassVar

from . import tree
from .clients import Client, User
from .tree import ENTRIES, ENTRY_BY_PATH, Entry

# For each user: the files that cat refuses, and the directories that ls refuses.
OWNER = User(tree.OWNER, 100)
MEMBER = User(tree.OTHER_USER, 100, (99, tree.GROUP))
PRIMARY_MEMBER = User(tree.OTHER_USER, tree.GROUP)
STRANGER = User(tree.OTHER_USER, 100)
REFUSED_TO_ALL = {"private", "acl_masks", "closed", "closed/open", "closed/open/file",
                  "search_only", "list_only/file"}
REFUSED_OUTSIDE_GROUP = {"group", "for_group", "for_group/file"}
REFUSED_PATHS = {
    OWNER: {*REFUSED_TO_ALL, *REFUSED_OUTSIDE_GROUP, "all_but_owner", "acl_denies"},
    MEMBER: {*REFUSED_TO_ALL, "owned", "acl_grants", "all_but_group"},
    PRIMARY_MEMBER: {*REFUSED_TO_ALL, "owned", "acl_grants", "all_but_group"},
    STRANGER: {*REFUSED_TO_ALL, *REFUSED_OUTSIDE_GROUP, "owned", "acl_grants"},
}


def select_paths(predicate: Callable[[Entry], bool]) -> list[str]:
    return [f"tree/{entry.path}" for entry in ENTRIES if predicate(tree.get_inode(entry))]


def get_entry(path: str) -> Entry:
    return tree.get_inode(ENTRY_BY_PATH[path.removeprefix("tree/")])


class Permissions(unittest.TestCase):
    """A subclass sets `client`."""

    client: ClassVar[Client]

    def test_users_are_refused_by_modes_and_acls(self) -> None:
        entries = [entry for entry in ENTRIES if entry.path.startswith("access/")]
        files = [entry for entry in entries if stat.S_ISREG(entry.mode)]
        directories = [entry for entry in entries if stat.S_ISDIR(entry.mode)]
        for user, refused_paths in REFUSED_PATHS.items():
            with self.subTest(user):
                contents = self.client.run("cat", *(f"tree/{file.path}" for file in files),
                                           user=user)
                listing = self.client.run("ls", *(f"tree/{entry.path}" for entry in directories),
                                          user=user)
                errors = contents.stderr + listing.stderr
                self.assertCountEqual(
                    re.findall(r"/access/([\w/]+)'?: Permission denied", errors), refused_paths,
                    errors)
                self.assertEqual(contents.stdout, b"".join(
                    file.generate_content() for file in files
                    if file.path.removeprefix("access/") not in refused_paths))

    def test_stat_needs_only_search_permission(self) -> None:
        paths = [f"tree/access/{name}" for name in
                 ("private", "search_only/file", "list_only/file", "closed/open/file")]
        output = self.client.run("stat -c %n", *paths, user=STRANGER)
        self.assertEqual((output.status, output.text.split()), (1, paths[:2]), output.stderr)


class Reading(Permissions):
    maxDiff = None

    def find(self, predicates: str, path: str = "tree") -> list[str]:
        return self.client.check(f"find {predicates} -print0", path).split("\0")[:-1]

    def test_tree_has_its_bytes_and_metadata(self) -> None:
        actual, expected = self.client.scan_tree("tree"), tree.describe_tree()
        self.assertCountEqual(actual, expected)
        self.assertEqual({path: (actual[path], description)
                          for path, description in expected.items() if actual[path] != description},
                         {})

    def test_sparse_files_have_holes(self) -> None:
        sizes = self.client.measure_data("tree/sparse")
        for path in select_paths(lambda entry: entry.extents is not None):
            entry = get_entry(path)
            written_bytes = sum(length for _, length in entry.extents or ())
            self.assertIn(sizes[os.path.basename(path)], range(written_bytes, entry.size), path)

    def test_cat_reads_every_layout_in_order(self) -> None:
        paths = select_paths(lambda entry: stat.S_ISREG(entry.mode) and bool(entry.layout))
        output = self.client.run("cat", *paths)
        self.assertEqual(output.status, 0, output.stderr)
        offset = 0
        for path in paths:
            content = get_entry(path).generate_content()
            self.assertTrue(output.stdout.startswith(content, offset), path)
            offset += len(content)
        self.assertEqual(len(output.stdout), offset)

    def test_stat_shows_every_file(self) -> None:
        paths = select_paths(lambda entry: not stat.S_ISDIR(entry.mode))
        lines = self.client.check("stat -c '%f %s %h %u:%g %Y'", *paths).splitlines()
        self.assertEqual(dict(zip(paths, lines)), {
            path: "{:x} {} {} {}:{} {}".format(entry.mode, entry.size, tree.count_links(entry),
                                               *entry.owner, tree.get_mtime(entry))
            for path, entry in zip(paths, map(get_entry, paths))})

    def test_directories_count_their_subdirectories(self) -> None:
        paths = ["tree/empty", "tree/striped", "tree/striped/crush", "tree/remote"]
        self.assertEqual(self.client.check("stat -c %h", *paths).split(), ["2", "6", "2", "3"])

    def test_only_hard_links_share_a_fid_and_an_inode_number(self) -> None:
        paths = ["tree/links/original", "tree/links/hard", "tree/remote/hard", "tree/remote/file",
                 "tree/remote", "tree/striped/crush"]
        for command, pattern in ("stat -c %i", r"\d+"), ("path2fid", r"\[0x.*\]"):
            names = re.findall(pattern, self.client.check(command, *paths))
            self.assertEqual([names.index(name) for name in names], [0, 0, 0, 3, 4, 5], command)

    def test_ls_lists_each_name_once(self) -> None:
        for directory in "many", "empty", "striped/crush2", "remote":
            names = [os.path.basename(entry.path) for entry in ENTRIES
                     if os.path.dirname(entry.path) == directory]
            self.assertEqual(self.client.check("ls -a", f"tree/{directory}").splitlines(),
                             sorted([".", "..", *names]))

    def test_paths_follow_links_and_parents_across_mdts(self) -> None:
        paths = ["links/relative", "links/directory/file", "remote/back/../file",
                 "striped/crush/../../remote//./file", "links/directory/../remote/file"]
        self.assertEqual(self.client.run("cat", *(f"tree/{path}" for path in paths)).stdout,
                         get_entry("remote/file").generate_content() * len(paths))

    def test_bad_paths_have_their_errors(self) -> None:
        errors = {"absent": "No such file", "striped/crush/absent": "No such file",
                  "remote/file/child": "Not a directory", "remote/file/": "Not a directory",
                  "links/loop": "Too many levels", "x" * 256: "File name too long",
                  "remote": "Is a directory"}
        output = self.client.run("cat", *(f"tree/{path}" for path in errors))
        self.assertEqual((output.status, len(output.stderr.splitlines())), (1, len(errors)),
                         output.stderr)
        for line, expected in zip(output.stderr.splitlines(), errors.values()):
            self.assertIn(expected, line)

    def test_find_selects_by_name_type_and_size(self) -> None:
        selections: dict[str, Callable[[Entry], bool]] = {
            "-mindepth 1": lambda entry: True,
            "-type l": lambda entry: stat.S_ISLNK(entry.mode),
            "-name '*.txt'": lambda entry: entry.path.endswith(".txt"),
            "-type f -size +1M": lambda entry: entry.size > tree.MIB,
            f"-uid {tree.OWNER}": lambda entry: entry.owner[0] == tree.OWNER,
            f"-type f --pool {tree.POOL}": lambda entry: tree.POOL in entry.layout,
        }
        for predicates, predicate in selections.items():
            with self.subTest(predicates):
                self.assertCountEqual(self.find(predicates), select_paths(predicate))

    def test_find_selects_by_ost(self) -> None:
        paths = {os.path.basename(path) for path in self.find("-type f --ost 1", "tree/layouts")}
        self.assertLessEqual({"plain", "striped", "overstriped", "pfl", "mirrored"}, paths)
        self.assertFalse({"empty", "pool", "dom_tiny"} & paths)

    def test_du_counts_a_hard_link_once(self) -> None:
        paths = ["tree/links/original", "tree/remote/hard", "tree/sparse/pfl"]
        total = get_entry(paths[0]).size + get_entry(paths[2]).size
        self.assertEqual(self.client.check("du -bc", *paths).splitlines()[-1], f"{total}\ttotal")
        inode_count = 1 + sum(not tree.is_hard_link(entry) for entry in ENTRIES)
        self.assertEqual(self.client.check("du -s --inodes", "tree"), f"{inode_count}\ttree\n")

    def test_layouts_are_as_requested(self) -> None:
        for command, path, expected in [
                ("getstripe -c", "layouts/overstriped", "6"),
                ("getstripe -L", "layouts/overstriped", "raid0,overstriped"),
                ("getstripe -S", "layouts/striped", "65536"),
                ("getstripe -i", "layouts/plain", "1"),
                ("getstripe -p", "layouts/pool", tree.POOL),
                ("getstripe -L", "layouts/dom_tiny", "mdt"),
                ("getstripe --component-count", "layouts/pfl", "4"),
                ("getstripe -N", "layouts/mirrored", "2"),
                ("getstripe -m", "remote/file", "1"),
                ("getdirstripe -i", "remote", "1"),
                ("getdirstripe -c", "striped/all_char", "2"),
                ("getdirstripe -H", "striped/crush2", "crush2")]:
            with self.subTest(command, path=path):
                self.assertEqual(self.client.check(command, f"tree/{path}").strip(), expected)
        self.assertIn("init,stale", self.client.check("getstripe", "tree/layouts/stale_mirror"))
