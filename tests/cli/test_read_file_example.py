"""The file system library's example program, against `ulnet fs serve`."""

import random
import subprocess
from pathlib import Path

from .case import TIMEOUT_SECONDS, main
from .file_system_case import FileSystemCase


class ReadFileExampleTest(FileSystemCase):
    def test_prints_a_file_or_the_error(self) -> None:
        source = self.make_directory()
        data = random.Random(1).randbytes(3_000_000)
        (source / "file").write_bytes(data)
        address = self.serve_directory(source, "--osts", "2", "--setstripe", "*=-c 2 -S 64K")
        command = [str(Path(self.program).with_name("example-read_file")), "192.0.2.12@tcp",
                   address]

        result = subprocess.run([*command, "file"], capture_output=True, timeout=TIMEOUT_SECONDS)
        self.assertEqual((result.returncode, result.stderr), (0, b""))
        self.assertTrue(result.stdout == data)

        result = subprocess.run([*command, "absent"], capture_output=True, timeout=TIMEOUT_SECONDS)
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"No such file", result.stderr)


if __name__ == "__main__":
    main()
