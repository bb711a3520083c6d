"""`ulnet fs cp` and `ulnet fs cat`, compared with coreutils, directly and through the daemon."""

import hashlib
import os
import pty
import random
import shlex
import shutil
import signal
import stat
import struct
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .case import TIMEOUT_SECONDS, main
from .file_system_case import FileSystemCase

MIB = 1 << 20
LARGE_DATA = random.Random(1).randbytes(5 * MIB + 123)
USER_ID = 1234
# user::rw-, user:1234:r--, group::---, mask::r--, other::---
ACL = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 4, USER_ID, 4, 0, -1, 16, 4, -1, 32, 0, -1)
SOURCE_TIME = 1_500_000_000
IS_ROOT = os.geteuid() == 0

SOURCE_SCRIPT = r"""
umask 022; chmod 755 .
mkdir -p tree/read-only tree/empty tree/sticky other/tree links/directory cycle/directory closed/d
echo text >file; echo other >other/file; echo merged >other/tree/new; ln -s file link
ln -s absent dangling; ln -s tree directory-link; ln -s .. cycle/directory/up
ln -s ../file links/file; ln -s ../../other links/directory/other
echo secret >closed/file; echo text >closed/readable; chmod 600 closed/file; chmod 700 closed/d
cd tree
echo a >a; : >zero; echo b >read-only/b; echo x >set-id; echo c >'a b'; echo d >"$(printf 'e\033')"
ln a hard; ln a read-only/hard; ln -s a link; ln -s /absent dangling; mkfifo -m 640 fifo
truncate -s 9M sparse; echo data >>sparse; truncate -s 20M sparse
if [ "$(id -u)" = 0 ]; then chown 1000:1001 set-id read-only/b; chown -h 1002 link; fi
chmod 6755 set-id; chmod 444 read-only/b; chmod 555 read-only; chmod 1777 sticky; chmod 666 a
"""

# The arguments, in which @ is the source's root, and a script that prepares the working directory.
CASES = [
    ("-a @/tree copy", ""),
    ("-rv @/tree/ copy/", ""),
    ("-Rp @/tree/. .", "mkdir empty; echo old >a; ln -s x link"),
    ("-a @/tree @/file @/link d", "mkdir -p d/tree; echo old >d/tree/zero; ln d/tree/zero old"),
    ("-r @/tree @/other/tree d", "mkdir d"),
    ("-rT @/other d", "mkdir d"),
    ("-t d @/file @/link @/absent @/tree @/dangling @/other/file", "mkdir d"),
    ("-P @/link @/dangling d", "mkdir d; ln -s x d/link"),
    ("-rL @/links @/cycle @/dangling .", ""),
    ("-rH @/directory-link copy", ""),
    ("-ru @/other/. .", "mkdir tree; echo old >file; touch -d @1 file; echo newer >tree/new"),
    ("-rn @/other/. .", "echo old >file; touch -d @1 file"),
    ("-r @/other/. .", "mkdir file; touch tree"),
    ("@/file copy", "echo old text >copy; chmod 604 copy"),
    ("@/large copy", "echo old >copy; ln copy hard"),
    ("-p @/file link", "echo old text >copy; ln -s copy link"),
    ("@/file link", "ln -s absent link"),
    ("@/file link", "mkdir d; ln -s d link"),
    ("@/file @/link copy", "touch copy"),
    ("@/file absent/", ""),
    ("-r @/other absent/copy", ""),
    ("@/large /dev/full", ""),
]
UNPRIVILEGED_CASES = [
    ("-a @/tree copy", ""),
    ("-r @/closed copy", ""),
    ("@/file copy", "echo old >copy; chmod 444 copy"),
    ("-f @/file copy", "echo old >copy; chmod 444 copy"),
    ("@/file @/link d", "mkdir d; echo old text >d/file; chmod 555 d"),
]


def describe_tree(root: Path) -> dict[str, Any]:
    description: dict[str, Any] = {}
    first_names: dict[int, str] = {}
    for path in sorted(root.rglob("*")):
        name, status = str(path.relative_to(root)), path.lstat()
        content: object = None
        if stat.S_ISREG(status.st_mode):
            content = hashlib.sha1(path.read_bytes()).hexdigest(), status.st_blocks * 512 // MIB
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        description[name] = (
            stat.filemode(status.st_mode), status.st_uid, status.st_gid, status.st_rdev, content,
            status.st_mtime == SOURCE_TIME, first_names.setdefault(status.st_ino, name),
            {key: os.getxattr(path, key, follow_symlinks=False)
             for key in os.listxattr(path, follow_symlinks=False)})
    return description


class CopyTest(FileSystemCase):
    maxDiff = None

    def setUp(self) -> None:
        self.source, self.work = self.make_directory(), self.make_directory()
        self.flags: list[str] = []
        (self.source / "large").write_bytes(LARGE_DATA)
        subprocess.run(["sh", "-ec", SOURCE_SCRIPT], cwd=self.source, check=True)
        if IS_ROOT:
            os.setxattr(self.source / "tree/a b", "system.posix_acl_access", ACL)
            os.setxattr(self.source / "tree/empty", "system.posix_acl_default", ACL)
        for name in ("tree", "tree/a"):
            os.setxattr(self.source / name, "user.note", b"\0binary")
        for path in self.source.rglob("*"):
            os.utime(path, (SOURCE_TIME, SOURCE_TIME), follow_symlinks=False)
        self.root = self.serve_directory(self.source, "--setstripe", "large=-c 2 -S 64K")

    def use_daemon(self) -> subprocess.Popen[str]:
        self.flags = ["--control", "@copy"]
        return self.start_server(f"--nid 127.0.0.9@tcp --control @copy --allow-fs {self.root}")

    def start_command(self, line: str, wrapper: Sequence[str] = (),
                      **options: Any) -> subprocess.Popen[bytes]:
        name, *arguments = shlex.split(line.replace("@/", f"{self.root}/"))
        child = self.enterContext(subprocess.Popen(
            [*wrapper, self.program, "fs", name, *self.flags, *arguments], cwd=self.work,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "umask": 0o027, **options}))
        self.addCleanup(child.kill)
        return child

    def run_command(self, line: str, status: int = 0,
                    wrapper: Sequence[str] = ()) -> tuple[bytes, bytes]:
        child = self.start_command(line, wrapper)
        output = child.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(child.returncode, status, output[1])
        return output

    def compare_with_coreutils(self, cases: list[tuple[str, str]],
                               wrapper: Sequence[str] = ()) -> None:
        def run_case(command: list[str], root: str, arguments: str, script: str) -> object:
            directory = self.make_directory()
            directory.chmod(0o777)
            subprocess.run([*wrapper, "sh", "-ec", script], cwd=directory, check=True)
            result = subprocess.run(
                [*wrapper, *command, *arguments.replace("@/", f"{root}/").split()], cwd=directory,
                env={**os.environ, "LC_ALL": "C"}, umask=0o027, capture_output=True, text=True,
                timeout=TIMEOUT_SECONDS)
            messages = [line.split(": ", 1)[-1] for line in result.stderr.splitlines()]
            lines = [line.replace(root, "@") for line in messages + result.stdout.splitlines()]
            return {"status": result.returncode, "lines": sorted(lines), **describe_tree(directory)}

        for case in cases:
            with self.subTest(case):
                actual = run_case([self.program, "fs", "cp", *self.flags], self.root, *case)
                self.assertEqual(actual, run_case(["cp"], str(self.source), *case))

    def test_agrees_with_coreutils(self) -> None:
        self.compare_with_coreutils(CASES)

    def test_daemon_leaves_local_files_to_unprivileged_user(self) -> None:
        (wrapper,) = self.make_user_wrappers(USER_ID)
        self.use_daemon()
        self.compare_with_coreutils([*UNPRIVILEGED_CASES, ("@/large copy", "")], wrapper)

    def test_keeps_attributes_of_replaced_file(self) -> None:
        if not IS_ROOT:
            self.skipTest("only root can give a file to another user")
        (self.work / "copy").write_text("old")
        os.setxattr(self.work / "copy", "system.posix_acl_access", ACL)
        os.setxattr(self.work / "copy", "user.note", b"old")
        os.chown(self.work / "copy", USER_ID, USER_ID)
        mode, uid, gid, *_, xattrs = describe_tree(self.work)["copy"]
        with open(self.work / "copy") as old_file:
            self.run_command("cp @/file copy")
            self.assertEqual(old_file.read(), "old")
        description = describe_tree(self.work)["copy"]
        self.assertEqual((*description[:3], description[-1]), (mode, uid, gid, xattrs))

    def test_update_resumes_copy_with_hard_links(self) -> None:
        self.run_command("cp -a @/tree .")
        expected = describe_tree(self.work)
        for name in ("a", "hard"):  # One of them is listed before the other.
            (self.work / "tree" / name).unlink()
            self.assertEqual(self.run_command("cp -auv @/tree .")[0].count(b"\n"), 1)
            self.assertEqual(describe_tree(self.work), expected)

    def test_writes_nothing_outside_destination(self) -> None:
        subprocess.run(["sh", "-ec", "mkdir copy outside; echo old >outside/file; "
                        "ln -s ../outside/file copy/a; ln -s ../outside copy/read-only; "
                        "mkfifo copy/zero"], cwd=self.work, check=True)
        outside = describe_tree(self.work / "outside")
        _, errors = self.run_command("cp -rT @/tree copy", 1)
        self.assertIn(b"cannot overwrite non-directory 'copy/read-only' with directory", errors)
        self.assertIn(b"not writing through special file 'copy/zero'", errors)
        self.assertEqual(describe_tree(self.work / "outside"), outside)
        self.assertEqual((self.work / "copy/a").read_text(), "a\n")

    def test_failure_or_signal_leaves_old_file(self) -> None:
        (self.work / "large").write_text("old")
        before = describe_tree(self.work)
        for uses_daemon in (False, True):
            if uses_daemon:
                self.use_daemon()
            _, errors = self.run_command("cp @/large .", 1, ["prlimit", f"--fsize={MIB}"])
            self.assertEqual(errors, b"ulnet: error writing './large': File too large\n")

            terminal, child_terminal = pty.openpty()
            self.addCleanup(os.close, terminal)
            child = self.start_command("cp --bwlimit 64K @/large .", stderr=child_terminal)
            os.close(child_terminal)
            progress = b""
            while b" of 5.1M (" not in progress:
                progress += os.read(terminal, 4096)
            child.terminate()
            self.assertEqual(child.wait(TIMEOUT_SECONDS), -signal.SIGTERM)
            self.assertEqual(describe_tree(self.work), before)

    def test_stalled_user_does_not_block_exit_of_daemon(self) -> None:
        daemon = self.use_daemon()
        os.mkfifo(self.work / "fifo")
        self.start_command("cp @/large fifo")
        with open(self.work / "fifo", "rb") as fifo:
            self.assertEqual(fifo.read(10), LARGE_DATA[:10])
            daemon.terminate()
            self.wait_for_exit(daemon)

    def test_limits_rate(self) -> None:
        start_time = time.monotonic()
        self.run_command("cp --bwlimit 16M @/large copy")
        self.assertGreater(time.monotonic() - start_time, 5 / 16)
        self.assertEqual((self.work / "copy").read_bytes(), LARGE_DATA)

    def test_streams_holes_as_zeros(self) -> None:
        output, _ = self.run_command("cp @/tree/sparse /dev/stdout")
        self.assertTrue(output == (self.source / "tree/sparse").read_bytes())

    def test_cat(self) -> None:
        command = "cat @/file @/large @/absent @/tree/zero @/tree @/link"
        output, errors = self.run_command(command, 1)
        self.assertTrue(output == b"text\n" + LARGE_DATA + b"text\n")
        self.assertEqual(errors.decode().replace(self.root, "").replace("'", ""),
                         "ulnet: /absent: No such file or directory\n"
                         "ulnet: /tree: Is a directory\n")

    def test_rejects_invalid_operands(self) -> None:
        for arguments, message in (("@/file", "missing destination"),
                                   ("file copy", "source 'file'"),
                                   ("@/file @/copy", "must be a local path"),
                                   ("-T @/file @/link copy", "extra operand")):
            self.assertIn(message.encode(), self.run_command(f"cp {arguments}", 2)[1])


class LargeTreeTest(FileSystemCase):
    def test_needs_few_descriptors_and_no_long_path(self) -> None:
        source, destination = self.make_directory(), self.make_directory()
        for index in range(300):
            (source / f"{index % 100}").mkdir(exist_ok=True)
            (source / f"{index % 100}/{index}").write_text(str(index))
        deep_directory = source.joinpath(*["d" * 20] * 150)
        deep_directory.mkdir(parents=True)
        (deep_directory / "file").write_text("deep")
        # The copy's paths are longer than PATH_MAX.
        parent = destination.joinpath(*["p" * 200] * 6)
        parent.mkdir(parents=True)
        subprocess.run(["prlimit", "--nofile=96", self.program, "fs", "cp", "-a",
                        self.serve_directory(source), parent / "copy"],
                       check=True, timeout=TIMEOUT_SECONDS)
        shutil.move(parent / "copy", destination / "copy")
        subprocess.run(["diff", "-r", source, destination / "copy"], check=True)


if __name__ == "__main__":
    main(keep_users=True)
