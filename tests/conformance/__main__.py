"""Runs the suite with ulnet on `ulnet fs serve`: `python3 -m tests.conformance PROGRAM [TEST]...`.

The other three pairs of client and server need guests, and are in tests/interop.
"""

import os
import sys
import tempfile
import unittest
from pathlib import Path

from tests.cli.case import SKIP_EXIT_CODE, ProgramCase, main
from tests.cli.file_system_case import serve_directory

from . import reading, tree
from .clients import Shell, UlnetClient


class UlnetOnMemory(reading.Reading):
    @classmethod
    def setUpClass(cls) -> None:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        source = directory / "source"
        try:
            tree.create_tree(str(source / "tree"))
        except OSError as error:
            raise unittest.SkipTest(f"cannot set owners, ACLs and xattrs: {error}") from None
        address = cls.enterClassContext(serve_directory(source, *tree.make_serve_flags()))
        cls.client = UlnetClient(Shell(directory), ProgramCase.program, address)


if os.geteuid() != 0:
    print("skipped: only root can create files of other users")
    sys.exit(SKIP_EXIT_CODE)
main(keep_users=True)
