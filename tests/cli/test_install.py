"""What `cmake --install` installs, used from outside the source tree."""

import os
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import ClassVar

from .case import ProgramCase, main

EXAMPLE = Path(__file__).parents[2] / "examples" / "hello.cpp"
EXAMPLE_OUTPUT = "13 bytes acknowledged"
CMAKE_PROJECT = """
cmake_minimum_required(VERSION 4.4)
project(hello CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(ulnet REQUIRED)
add_library(hello OBJECT hello.cpp)
target_link_libraries(hello PRIVATE ulnet::ulnet)
add_executable(hello-static $<TARGET_OBJECTS:hello>)
target_link_libraries(hello-static ulnet::watchdog)
add_executable(hello-shared $<TARGET_OBJECTS:hello>)
target_link_libraries(hello-shared ulnet::watchdog-shared)
"""


class Installed(ProgramCase):
    prefix: ClassVar[Path]

    @classmethod
    def setUpClass(cls) -> None:
        if cls.has_sanitizer():
            raise unittest.SkipTest("a build with sanitizers cannot be installed")
        cls.prefix = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        subprocess.check_output(["cmake", "--install", Path(cls.program).parent,
                                 "--prefix", cls.prefix])
        cls.program = str(cls.prefix / "bin" / "ulnet")

    def run_shell(self, script: str, directory: Path | None = None) -> str:
        library_directory = next(self.prefix.rglob("libulnet.a")).parent
        environment = {"prefix": str(self.prefix), "libdir": str(library_directory),
                       "PKG_CONFIG_PATH": str(library_directory / "pkgconfig")}
        return subprocess.check_output(["bash", "-ec", script], cwd=directory, text=True,
                                       env=os.environ | environment)

    def copy_example(self) -> Path:
        directory = self.make_directory()
        shutil.copy(EXAMPLE, directory)
        return directory

    def test_two_nodes_ping(self) -> None:
        self.start_server("--nid 127.0.0.2@tcp")
        self.start_server("--nid 127.0.0.3@tcp --control @other")
        self.run_ping("--source 127.0.0.2@tcp 127.0.0.3@tcp")

    def test_programs_require_no_symbol_of_shared_libstdcxx(self) -> None:
        for name in ("ulnet", "ulnet-bench"):
            versions = self.run_shell(f'readelf --version-info "$prefix"/bin/{name}')
            self.assertIn("GLIBC_", versions)
            self.assertNotRegex(versions, "GLIBCXX_|CXXABI_|GCC_")

    def test_example_builds_with_find_package(self) -> None:
        directory = self.copy_example()
        (directory / "CMakeLists.txt").write_text(CMAKE_PROJECT)
        self.run_shell('cmake -G Ninja -DCMAKE_PREFIX_PATH="$prefix" . && ninja', directory)
        for name, is_shared in (("hello-static", False), ("hello-shared", True)):
            self.assertIn(EXAMPLE_OUTPUT, self.run_shell(f"./{name}", directory))
            self.assertEqual("libulnet.so" in self.run_shell(f"ldd {name}", directory), is_shared)

    def test_example_builds_with_pkg_config(self) -> None:
        directory = self.copy_example()
        self.run_shell("c++ -c -fPIC hello.cpp $(pkg-config --cflags ulnet)", directory)
        for script in ("c++ hello.o $(pkg-config --libs ulnet); ./a.out",
                       "c++ hello.o $(pkg-config --libs ulnet-shared);"
                       'LD_LIBRARY_PATH="$libdir" ./a.out',
                       "c++ -shared hello.o -o hello.so $(pkg-config --libs ulnet) -Wl,-z,defs;"
                       "c++ ./hello.so; ./a.out"):
            self.assertIn(EXAMPLE_OUTPUT, self.run_shell(script, directory))

    def test_pkg_config_keeps_the_standard_of_the_caller(self) -> None:
        def get_standard(flags: str) -> int:
            macro = self.run_shell(f"echo __cplusplus | c++ {flags} -E -P -x c++ -")
            return int(macro.strip("L\n"))

        self.assertEqual(get_standard("$(pkg-config --cflags ulnet)"), 202302)
        self.assertEqual(get_standard("-std=c++26 $(pkg-config --cflags ulnet)"),
                         get_standard("-std=c++26"))

    def test_man_page_lists_commands_and_options(self) -> None:
        manual = (self.prefix / "share/man/man8/ulnet.8").read_text()
        for text in (r"ulnet route add \-\-net NET \-\-gateway NIDS", r"\-\-metrics"):
            self.assertIn(text, manual)

    def test_bash_completes_commands_options_and_values(self) -> None:
        for line, expected in (("ro", "route routing"), ("net ''", "add del show"),
                               ("route add --net tcp --g", "--gateway"),
                               ("serve --accept ''", "secure all"), ("import ''", "")):
            word_index = len(shlex.split(line))
            self.assertEqual(self.run_shell(
                f'. "$prefix"/share/bash-completion/completions/ulnet; COMP_WORDS=(ulnet {line});'
                f'COMP_CWORD={word_index}; _ulnet; echo "${{COMPREPLY[*]}}"'), expected + "\n")


if __name__ == "__main__":
    main()
