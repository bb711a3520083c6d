"""`ulnet fs serve`: its flags, and what it refuses to load."""

import json
import os

from tests.cli.case import main
from tests.cli.file_system_case import SERVER_NID, FileSystemCase

SERVE = ("serve", "--nid", SERVER_NID, "--name", "test")
MIB = 1 << 20


class FsServeTest(FileSystemCase):
    def test_lists_its_targets(self) -> None:
        address = self.serve_directory(self.make_directory(), "--mdts", "2", "--osts", "40")
        targets = json.loads(self.run_fs("check", "--json", address).stdout)["targets"]
        self.assertEqual([target["status"] for target in targets], ["active"] * 42)

    def test_holes_take_no_capacity(self) -> None:
        directory = self.make_directory()
        with open(directory / "sparse", "wb") as file:
            os.pwrite(file.fileno(), b"end", 3 * MIB)
        address = self.serve_directory(directory, "--capacity", "1M", "--setstripe", "*=-S 64K")
        self.assertEqual(self.run_fs("cat", f"{address}/sparse").stdout, bytes(3 * MIB) + b"end")

    def test_refuses_data_or_entries_beyond_its_capacity(self) -> None:
        large, many = self.make_directory(), self.make_directory()
        (large / "file").write_bytes(b"x" * 2 * MIB)
        for index in range(1500):
            (many / f"file{index}").touch()
        for directory in large, many:
            result = self.run_fs(*SERVE, "--capacity", "1M", "--load", directory, status=1)
            self.assertRegex(result.stderr, rb'cannot load ".*/file\d*": .*; raise --capacity')
            self.assertEqual(result.stdout, b"")

    def test_names_what_is_wrong(self) -> None:
        directory = self.make_directory()
        (directory / "file").touch()
        for flags, status, expected in [
                (("--load", directory / "absent"), 1, b"No such file or directory"),
                (("--load", directory / "file"), 1, b"Not a directory"),
                (("--load", directory, "--setstripe", "*=-i 1"), 1, b"no active OST with index 1"),
                (("--load", directory, "--setstripe", "*=-S 1"), 2, b"multiple of 64K"),
                (("--setdirstripe", "-c 2"), 2, b"expected GLOB=OPTIONS"),
                (("--setdirstripe", "*=-c 2"), 2, b"need --load")]:
            self.assertIn(expected, self.run_fs(*SERVE, *flags, status=status).stderr)


if __name__ == "__main__":
    main()
