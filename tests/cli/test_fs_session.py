"""Whose identity the commands on files have, and what signals do to them."""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

from .case import TIMEOUT_SECONDS, ProgramCase, main
from .file_system_case import FileSystemCase

DAEMON = "--nid 192.0.2.12@tcp"
USER, OTHER_USER, GROUP = 1001, 1002, 2001


def read_process_state(pid: int) -> str:
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0]


def reset_signals() -> None:
    for number in signal.SIGINT, signal.SIGTSTP:
        signal.signal(number, signal.SIG_DFL)


class Identity(FileSystemCase):
    def setUp(self) -> None:
        self.as_user, = self.make_user_wrappers(USER)
        self.as_member = (*self.as_user[:-1], f"--groups={GROUP}")
        directory = self.make_directory()
        directory.chmod(0o755)
        for name, uid, gid, mode in (("public", 0, 0, 0o644), ("root", 0, 0, 0o640),
                                     ("own", USER, 0, 0o600), ("group", 0, GROUP, 0o640),
                                     ("other", OTHER_USER, OTHER_USER, 0o600)):
            (directory / name).write_text(f"{name} ")
            os.chown(directory / name, uid, gid)
            (directory / name).chmod(mode)
        self.root = self.serve_directory(directory, "--accept", "all")

    def assert_readable(self, names: str, wrapper: tuple[str, ...], *flags: str) -> None:
        paths = [f"{self.root}/{name}" for name in ("public", "root", "own", "group", "other")]
        result = self.run_fs("cat", *flags, *paths, wrapper=wrapper,
                             status=int(len(names.split()) < len(paths)))
        self.assertEqual(result.stdout.decode().split(), names.split())
        self.assertEqual(result.stderr.count(b"Permission denied"), len(paths) - len(names.split()))

    def assert_each_identity(self, *flags: str) -> None:
        self.assert_readable("public root own group other", (), *flags)
        self.assert_readable("public own", self.as_user, *flags)
        self.assert_readable("public own group", self.as_member, *flags)
        self.assert_readable("public root group", ("setpriv", "--bounding-set=-all"), *flags)
        self.assert_readable("public root group", ("unshare", "--map-root-user"), *flags)

    def test_direct_command_has_the_identity_of_its_process(self) -> None:
        self.assert_each_identity()

    def test_command_in_daemon_has_the_identity_of_the_peer(self) -> None:
        self.start_server(f"{DAEMON} --allow-fs {self.root}")
        self.assert_each_identity("--control", "@ulnet")

    def test_root_of_a_user_namespace_is_its_creator(self) -> None:
        wrapper = (*self.as_user, "unshare", "--map-root-user")
        if subprocess.run([*wrapper, "true"], capture_output=True).returncode != 0:
            self.skipTest("ordinary users may not create user namespaces")
        self.assert_readable("public own", wrapper)

    def test_daemon_refuses_a_file_system_that_it_does_not_allow(self) -> None:
        self.start_server(f"{DAEMON} --allow-fs {self.root}2")
        result = self.run_fs("cat", "--control", "@ulnet", f"{self.root}/public", status=1,
                             wrapper=self.as_user)
        self.assertEqual(result.stdout, b"")
        self.assertIn(f"--allow-fs {self.root}\n".encode(), result.stderr)

    def test_daemon_refuses_a_reference_file_in_another_file_system(self) -> None:
        self.start_server(f"{DAEMON} --allow-fs {self.root}")
        result = self.run_fs("find", "--control", "@ulnet", self.root, "-newer", f"{self.root}2/a",
                             status=errno.EIO, wrapper=self.as_user)
        self.assertIn(f"--allow-fs {self.root}2".encode(), result.stderr)

    def test_file_capabilities_give_no_access_and_no_routing(self) -> None:
        setcap = shutil.which("setcap", path="/usr/sbin:/sbin") or "setcap"
        subprocess.run([setcap, "cap_net_bind_service,cap_dac_override=ep", ProgramCase.program],
                       check=True)
        if self.has_sanitizer() or os.statvfs(self.program).f_flag & os.ST_NOSUID:
            self.skipTest("file capabilities need a plain build, on a mount without nosuid")
        self.assert_readable("public own", self.as_user)
        self.assertIn("routing is refused",
                      self.run_ulnet(f"serve {DAEMON} --routing", 1, self.as_user).stderr)
        self.start_server(DAEMON, self.as_user)
        self.assertIn("routing is refused",
                      self.run_ulnet("set routing 1 --control @ulnet", 1).stderr)


class Signals(FileSystemCase):
    def setUp(self) -> None:
        directory = self.make_directory()
        self.content = os.urandom(8 << 20)
        (directory / "large").write_bytes(self.content)
        self.path = f"{self.serve_directory(directory)}/large"

    def start_blocked_cat(self, *flags: str) -> subprocess.Popen[bytes]:
        """Returns a `cat` that has written one byte, and then fills its pipe."""
        child = self.enterContext(subprocess.Popen(
            [self.program, "fs", "cat", *flags, self.path], bufsize=0, process_group=0,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            preexec_fn=reset_signals))
        self.addCleanup(child.kill)
        self.assertEqual(child.stdout.read(1), self.content[:1])
        return child

    def assert_ends_quietly(self, *flags: str) -> None:
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGPIPE:
            child = self.start_blocked_cat(*flags)
            if number == signal.SIGPIPE:
                child.stdout.close()
            else:
                child.send_signal(number)
            # The command's own exit timeout would give a positive status.
            self.assertEqual(child.wait(TIMEOUT_SECONDS), -number)
            self.assertEqual(child.stderr.read(), b"")

    def test_signal_ends_a_command_whose_output_is_blocked(self) -> None:
        self.assert_ends_quietly()

    def test_signal_ends_a_command_in_the_daemon(self) -> None:
        self.start_server(DAEMON)
        self.assert_ends_quietly("--control", "@ulnet")

    def test_suspended_command_continues(self) -> None:
        child = self.start_blocked_cat()
        child.send_signal(signal.SIGTSTP)
        self.wait_until(lambda: read_process_state(child.pid) == "T")
        child.send_signal(signal.SIGCONT)
        output, errors = child.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual((child.returncode, errors), (0, b""))
        self.assertTrue(output == self.content[1:])

    def test_full_output_device_is_an_error(self) -> None:
        result = self.run_fs("cat", self.path, status=1,
                             wrapper=("sh", "-c", 'exec "$@" >/dev/full', "sh"))
        self.assertEqual(result.stderr,
                         b"ulnet: cannot write to standard output: No space left on device\n")


if __name__ == "__main__":
    main(keep_users=True)
