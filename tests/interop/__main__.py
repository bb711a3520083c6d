"""Runs every interop test once for each Lustre version in a directory."""

import argparse
import importlib
import inspect
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

from tests.guest import get_skip_reason

from .case import InteropCase, shared_fixtures
from .lustre import Lustre


def find_test_classes() -> Iterator[type[InteropCase]]:
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        module = importlib.import_module(f"{__package__}.{path.stem}")
        for _, member in inspect.getmembers(module, inspect.isclass):
            if issubclass(member, InteropCase) and member.__module__ == module.__name__:
                yield member


def bind_to_version(base: type[InteropCase], lustre: Lustre, versions: list[Lustre],
                    ulnet: Path) -> type[InteropCase]:
    """Returns a subclass of `base` for one of `versions`, named for -k: master.Tcp."""
    bound: type[InteropCase] = type(base.__name__, (base,), {
        "__module__": lustre.name, "lustre": lustre, "versions": versions, "ulnet_path": ulnet})
    reason = get_skip_reason() or bound.get_unsupported_reason()
    return unittest.skip(reason)(bound) if reason else bound


class CountingResult(unittest.TextTestResult):
    """Counts passed tests: `testsRun` minus failures miscounts subtests and setup errors."""

    pass_count = 0

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.pass_count += 1

    def getDescription(self, test: unittest.TestCase) -> str:
        return test.id()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m tests.interop", description=__doc__)
    parser.add_argument("--ulnet", type=Path, required=True, help="the program to test")
    parser.add_argument("-k", dest="patterns", metavar="PATTERN", action="append", default=[],
                        help="run only tests whose name contains this; * is a wildcard")
    parser.add_argument("directory", metavar="DIR", type=Path, help="built Lustre versions")
    arguments = parser.parse_args()
    if not arguments.ulnet.is_file():
        parser.error(f"{arguments.ulnet} does not exist: run `./dev build`")
    versions = Lustre.find_all(arguments.directory) if arguments.directory.is_dir() else []
    if not versions:
        parser.error(f"no modules/lnet.ko in {arguments.directory} or its subdirectories")

    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in arguments.patterns] or None
    classes = [bind_to_version(base, lustre, versions, arguments.ulnet.resolve())
               for lustre in versions for base in find_test_classes()]
    suite = unittest.TestSuite(map(loader.loadTestsFromTestCase, classes))
    if suite.countTestCases() == 0:
        parser.error(f"no test name matches the -k patterns {arguments.patterns}")

    runner = unittest.TextTestRunner(sys.stdout, verbosity=2, resultclass=CountingResult)
    try:
        result = runner.run(suite)
    except KeyboardInterrupt:
        print("\ninterrupted")
        return 130
    finally:
        for bound in classes:  # unittest skips class cleanups when it is interrupted
            bound.doClassCleanups()
        shared_fixtures.close()

    assert isinstance(result, CountingResult)
    failure_count = len(result.failures) + len(result.errors)
    print(f"{result.pass_count} passed, {failure_count} failed, {len(result.skipped)} skipped")
    return 0 if result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
