"""ls, stat, du and find against their namesakes on the served directory, and the lfs commands."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.cli.case import UNPRIVILEGED, ProgramCase, main
from tests.cli.file_system_case import (SERVER_NID, FileSystemCase, run_on_terminal,
                                        serve_directory)

# Also the relative path of the served directory, so that coreutils prints the same paths.
ROOT = f"{SERVER_NID}:/test"
DAY_SECONDS = 24 * 3600
AWKWARD_NAMES = [b"a b", b"it's", b"it's $5", b"new\nline", b"\x1b[31mred", b"\xff\xfe", b"-n",
                 b"#a", b"\xc2\x9b1m", b"tab\t'", "\u65e5\u672c".encode(), "caf\u00e9".encode(),
                 b'back\\slash"', b"plain"]
FILE_SIZES = {"empty": 0, "one": 1, "kib": 1024, "above_kib": 1025, "ten_kib": 10239,
              "almost_mib": 2**20 - 1, ".hidden": 7}
LAYOUT_FLAGS = ["--mdts", "2", "--osts", "3",
                "--setstripe", "layouts/wide=-c 2 -S 128K -o 2,0 -p flash",
                "--setstripe", "layouts/progressive=-E 64K -L mdt -E 1M -c 1 -i 1 -E eof -c 3",
                "--setstripe", "layouts/mirrored=-N -i 0 -N -i 1",
                "--setdirstripe", "layouts/striped=-c 2 -i 1 -H fnv_1a_64"]


def create_tree(root: Path) -> None:
    for directory in ["files", "names", "tree/a/deep/er", "tree/b", "tree/.dot/in", "closed/in",
                      "layouts/striped"]:
        (root / directory).mkdir(parents=True)
    for index, (name, size) in enumerate(FILE_SIZES.items()):
        path = root / "files" / name
        path.write_bytes(b"x" * size)
        modification_time = int(time.time()) - index**3 * DAY_SECONDS - 7200
        os.utime(path, (modification_time - 3 * DAY_SECONDS, modification_time))
    (root / "files/one").chmod(0o6741)
    (root / "files/kib").chmod(0o1600)
    (root / "files/link").symlink_to("one")
    (root / "files/dangling").symlink_to("no such \x1b file")
    os.mkfifo(root / "files/fifo")
    for name in ["link", "dangling", "fifo"]:
        os.utime(root / "files" / name, (10**9, 10**9), follow_symlinks=False)
    for raw_name in AWKWARD_NAMES:
        (root / "names" / os.fsdecode(raw_name)).touch()
    for index in range(40):
        (root / "tree/b" / ("f" * (index % 7) + str(index))).touch()
    (root / "tree/a/first").write_bytes(b"x" * 5000)
    (root / "tree/a/deep/er/last").touch()
    (root / "tree/a/second").hardlink_to(root / "tree/a/first")
    (root / "tree/to_a").symlink_to("a")
    for name in ["wide", "progressive", "mirrored"]:
        (root / "layouts" / name).write_bytes(b"x" * 100_000)
    (root / "closed/in").chmod(0)


def split_arguments(text: str) -> list[str]:
    """Splits `text` like a shell. A word that starts with a slash is a path below ROOT."""
    return [ROOT + word if re.match(r"/[a-z]|/$", word) else word for word in shlex.split(text)]


class ListingTest(FileSystemCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls) -> None:
        os.environ.update(LC_ALL="C.UTF-8", TZ="EST5EDT,M3.2.0,M11.1.0")
        ProgramCase.program = os.path.abspath(cls.program)
        os.chdir(cls.enterClassContext(tempfile.TemporaryDirectory()))
        create_tree(Path(ROOT))
        shutil.copy2(f"{ROOT}/files/above_kib", "local_file")
        cls.enterClassContext(serve_directory(Path(ROOT), "--accept", "all", *LAYOUT_FLAGS))

    def run_text(self, text: str, status: int = 0) -> str:
        return self.run_fs(*split_arguments(text), status=status).stdout.decode()

    def read_json(self, text: str) -> list[Any]:
        return list(json.loads(self.run_text(f"{text} --json"))["entries"])

    def assert_same_as_namesake(self, *commands: str, is_ordered: bool = True,
                                wrapper: tuple[str, ...] = ()) -> None:
        def normalize(output: bytes) -> list[bytes]:
            # The allocated blocks depend on the file system.
            lines = re.sub(rb"(?m)^total \S+$", b"total", output).split(b"\n")
            return lines if is_ordered else sorted(lines)

        for command in commands:
            with self.subTest(command):
                arguments = split_arguments(command)
                expected = subprocess.run([*wrapper, *arguments], capture_output=True)
                actual = self.run_fs(*arguments, status=expected.returncode, wrapper=wrapper)
                self.assertEqual(normalize(actual.stdout), normalize(expected.stdout))
                self.assertEqual(re.sub(rb"(?m)^\w+: ", b"", actual.stderr),
                                 re.sub(rb"(?m)^\w+: |(?<=cannot stat)x", b"", expected.stderr))

    def assert_finds(self, tests: str, *expected: str) -> None:
        with self.subTest(tests):
            paths = self.run_text(f"find /layouts {tests}").split()
            self.assertCountEqual([Path(path).name for path in paths], expected)

    def test_ls(self) -> None:
        self.assert_same_as_namesake(
            "ls /names", "ls -a /files", "ls -lA /files", "ls -nhSr /files", "ls -lt /files",
            "ls --full-time /files/one /files/link", "ls -R /tree", "ls -Rar /tree/",
            "ls /tree/to_a /missing /files/one /files/dangling /tree/a/deep", "ls -d / /tree/to_a",
            "ls /files/one/", "ls -C /tree/b")

    def test_ls_on_a_terminal(self) -> None:
        for width, text in [(80, "ls /names"), (33, "ls /tree/b"), (80, "ls -1 /names"),
                            (80, "ls -l /files/dangling /files/one")]:
            arguments = split_arguments(text)
            self.assertEqual(run_on_terminal([self.program, "fs", *arguments], width).decode(),
                             run_on_terminal(arguments, width).decode())

    def test_no_escape_sequence_reaches_a_terminal(self) -> None:
        for text in ["find /names", "du -a /names", "getstripe /names", "stat /files/dangling",
                     "find /names --json", "path2fid '/names/\x1b[31mred' '/names/\x1b[0m'"]:
            output = run_on_terminal([self.program, "fs", *split_arguments(text)]).decode()
            self.assertRegex(output, r"\\033|\\u001b")
            self.assertNotRegex(output, "[\x1b\x9b]")

    def test_permissions(self) -> None:
        self.assert_same_as_namesake("ls -R /closed", "ls /closed/in", "du --inodes /closed",
                                     wrapper=UNPRIVILEGED)
        result = self.run_fs("find", f"{ROOT}/closed", status=13, wrapper=UNPRIVILEGED)
        self.assertRegex(result.stderr, b"closed/in': Permission denied")

    def test_stat(self) -> None:
        self.assert_same_as_namesake(
            "stat -c '%n %N %a %#a %A %f %F %h %s %u %U %g %G %t %y %Y %% %q' /files/one /missing "
            "/files/empty /files/fifo /files/dangling",
            r"stat -L --printf '%-8s|%08s|%.3Y|%5.2F\t\x41\101\n' /files/link /files/dangling")
        self.assertRegex(self.run_text("stat /files/link"),
                         r"^  File: \S+/link -> one\n  Size: 3 .* symbolic link\n(.*\n){3}"
                         r"Modify: 2001-09-08 21:46:40.000000000 -0400\n")
        self.assertEqual(self.run_text("stat -f -c '%T %t' /"), "lustre bd00bd0\n")

    def test_du(self) -> None:
        files = " ".join(f"/files/{name}" for name in FILE_SIZES)
        self.assert_same_as_namesake(
            f"du -cb {files}", f"du --apparent-size -h {files}", f"du --apparent-size -m {files}",
            "du -b /tree/a/first /missing /tree/a/second", "du --inodes -sc /tree/a /tree /tree/b")
        self.assert_same_as_namesake("du --inodes /tree/", "du --inodes -ad1 /tree",
                                     is_ordered=False)
        blocks = [int(self.run_text(f"stat -c %b {path}")) for path in ["/tree/a/deep/er",
                                                                        "/tree/a/deep/er/last"]]
        self.assertEqual(self.read_json("du /tree/a/deep/er")[0]["bytes"], sum(blocks) * 512)

    def test_find(self) -> None:
        self.assert_same_as_namesake(
            "find /tree /names", "find /tree -mindepth 2 -maxdepth 3 ! -name 'f*' -type d",
            "find /tree/ -name tree", "find /files -size +1k -size -11k -type f",
            "find /files -type f -size 2", "find /files -size 1025c", "find /files -mtime +7",
            "find /files -mtime 8", "find /files -type f -not -mtime -5",
            "find /files -perm -u+s,g+s", "find /files ! -perm /044", "find /files -perm 1600",
            "find /files -newer /files/kib", "find /files ! -newermt '2001-09-08 21:46:40'",
            "find /files -newer local_file", "find /tree -links 2 -type f",
            "find /files -user root ! -gid 5", "find /files -iname 'K[H-J]*' -print0",
            is_ordered=False)

    def test_find_by_layout(self) -> None:
        self.assert_finds("--ost 2", "wide")
        self.assert_finds("! --ost test-OST0000_UUID,2-5", "progressive")
        self.assert_finds("--pool flash -c 2 -S 128k", "wide")
        self.assert_finds("-layout mdt -component-count +2", "progressive")
        self.assert_finds("! -mirror-count 1", "mirrored")
        self.assert_finds("-mdt-count +1 --mdt-index 1", "striped")

    def test_invalid_arguments(self) -> None:
        for text in ["find / -size 1x", "find / -mtime 1d+", "find / -perm u", "find / -name x !",
                     "find / ! -maxdepth 1", "find / -nouser", "find / --ost 3-1",
                     "stat -c %99999s /", "getstripe -I0 /", "ls relative"]:
            with self.subTest(text):
                self.assertEqual(self.run_text(text, status=2), "")

    def test_getstripe(self) -> None:
        self.assertRegex(
            self.run_text("getstripe /layouts/wide"),
            r"^\S+/wide\nlmm_stripe_count:  2\nlmm_stripe_size:   131072\n"
            r"lmm_pattern:       raid0\nlmm_layout_gen:    0\nlmm_stripe_offset: 2\n"
            r"lmm_pool:          flash\n\tobdidx\t\t objid\t\t objid\t\t group\n"
            r"\t     2\t.*\n\t     0\t.*\n\n$")
        for flags, expected in [("-c", "1"), ("-i", "1"), ("-E", "1048576"), ("-I3 -c", "3"),
                                ("--component-count", "3"), ("-I1 -L", "mdt")]:
            self.assertEqual(self.run_text(f"getstripe {flags} /layouts/progressive").strip(),
                             expected, flags)
        components = self.read_json("getstripe /layouts/mirrored")[0]["components"]
        self.assertEqual([(part["mirror_id"], part["objects"][0]["ost_index"])
                          for part in components], [(1, 0), (2, 1)])
        self.assertEqual(self.run_text("getstripe /files/fifo"),
                         f"{ROOT}/files/fifo has no stripe info\n")
        self.run_text("getstripe /missing", status=2)

    def test_getdirstripe_and_path2fid(self) -> None:
        self.assertRegex(self.run_text("getdirstripe /layouts/striped"),
                         r"^lmv_stripe_count: 2 lmv_stripe_offset: 1 lmv_hash_type: fnv_1a_64\S*\n"
                         r"mdtidx\t\t FID\[seq:oid:ver\]\n     1\t\t \[.*\n     0\t\t \[.*\n$")
        self.assertEqual(self.run_text("getdirstripe -c /layouts /layouts/striped"), "0\n2\n")
        fid = self.run_text("path2fid /tree/a/first")
        self.assertEqual(self.run_text("path2fid /tree/a/second /missing", status=2),
                         f"{ROOT}/tree/a/second: {fid}")

    def test_json_keeps_every_byte_of_a_name(self) -> None:
        names = [bytes.fromhex(entry["name_hex"]) if "name_hex" in entry else entry["name"].encode()
                 for entry in self.read_json("ls /names")]
        self.assertEqual(names, sorted(AWKWARD_NAMES))
        link, = self.read_json("ls -l /files/link")
        self.assertEqual((link["type"], link["target"], link["size"], link["mtime"]),
                         ("symlink", "one", 3, 10**9))
        self.assertEqual(self.read_json("find /files -name missing"), [])


if __name__ == "__main__":
    main()
