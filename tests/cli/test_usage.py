"""Default values in --help and the manual page, and suggestions for unknown commands."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .case import TIMEOUT_SECONDS, ProgramCase, main

# Options that take a value, are optional, and have no effect when they are omitted.
OPTIONS_WITHOUT_DEFAULT = {
    "--config", "--gateway", "--health_sensitivity", "--if", "--ip2net", "--known-bugs",
    "--metrics", "--net", "--nid", "--peer", "--report", "--route",
    # lnetctl's tunables.
    "--conns-per-peer", "--cpt", "--credits", "--peer-buffer-credits", "--peer-credits",
    "--peer-timeout", "--tos",
    # Of the commands on files.
    "--allow-fs", "--bwlimit", "--comp-id", "--load", "--max-depth", "--mirror-id", "--printf",
    "--setdirstripe", "--setstripe", "--target-directory"}


def parse_value_options(help_text: str) -> dict[str, str]:
    """Returns the help entry of each optional option that takes a value, by its last name."""
    entries = re.findall(r"^  (-\S+) (\S.*(?:\n {3,}.*)*)", help_text, re.MULTILINE)
    return {names.split(",")[-1]: entry for names, entry in entries if "REQUIRED" not in entry}


class DefaultValues(ProgramCase):
    def iterate_help_texts(self, command: str = "") -> Iterator[tuple[str, str]]:
        """Yields the name and the help text of `command` and of its subcommands, recursively."""
        help_text = self.run_ulnet(f"{command} --help").stdout
        yield command, help_text
        subcommand_section = help_text.partition("\nSubcommands:\n")[2]
        for name in re.findall(r"^  (\w+)", subcommand_section, re.MULTILINE):
            yield from self.iterate_help_texts(f"{command} {name}".strip())

    def test_every_ulnet_option_shows_its_default(self) -> None:
        help_texts = dict(self.iterate_help_texts())
        self.assertIn("selftest write", help_texts)
        cat_options = parse_value_options(help_texts["fs cat"])
        for command, help_text in help_texts.items():
            for name, entry in parse_value_options(help_text).items():
                is_find_test = command == "fs find" and name not in cat_options
                has_default = not (name in OPTIONS_WITHOUT_DEFAULT or is_find_test or
                                   (command, name) == ("fs stat", "--format"))
                with self.subTest(command=command, option=name):
                    self.assertEqual("(default: " in entry, has_default)

    def test_defaults_use_the_syntax_of_the_option(self) -> None:
        for command, name, expected in (("serve", "--port", "988"),
                                        ("serve", "--accept", "secure"),
                                        ("serve", "--selftest-memory", "1G"),
                                        ("serve", "--small-buffers", "16384"),
                                        ("serve", "--drain-timeout", "95"),
                                        ("ping", "--timeout", "5"),
                                        ("selftest read", "--size", "1M"),
                                        ("selftest read", "--check", "none"),
                                        ("route add", "--priority", "0")):
            with self.subTest(command=command, option=name):
                options = parse_value_options(self.run_ulnet(f"{command} --help").stdout)
                self.assertIn(f"(default: {expected})", options[name])

    def test_manual_page_shows_defaults(self) -> None:
        self.assertIn("(default: 988)", self.run_ulnet("generate man").stdout)

    def test_every_benchmark_option_shows_its_default(self) -> None:
        help_text = subprocess.check_output([Path(self.program).with_name("ulnet-bench"), "--help"],
                                            text=True, timeout=TIMEOUT_SECONDS)
        options = parse_value_options(help_text)
        self.assertIn("(default: 1)", options["--window"])
        for name, entry in options.items():
            with self.subTest(option=name):
                self.assertIn("(default: ", entry)


class UnknownCommands(ProgramCase):
    def assert_usage_error(self, arguments: str, expected: str) -> None:
        with self.subTest(arguments):
            result = self.run_ulnet(arguments, 2)
            self.assertEqual((result.stdout, result.stderr.splitlines()[0]), ("", expected))

    def test_suggests_nearest_command(self) -> None:
        for name, expected in (("pnig", "ping"), ("pin", "ping"), ("pingg", "ping"),
                               ("pong", "ping"), ("PING", "ping"), ("list-nids", "list_nids"),
                               ("rout", "route"), ("routin", "routing"), ("self", "selftest"),
                               ("network", "net")):
            self.assert_usage_error(name, f"unknown command '{name}'; did you mean '{expected}'?")

    def test_suggests_nearest_subcommand(self) -> None:
        for command, name, expected in (("net", "shwo", "show"), ("route", "delete", "del"),
                                        ("selftest", "wirte", "write")):
            self.assert_usage_error(
                f"{command} {name}",
                f"unknown {command} subcommand '{name}'; did you mean '{expected}'?")

    def test_suggests_nothing_if_no_name_is_near(self) -> None:
        for name in ("frobnicate", "x", "ls", "p" * 10000):
            self.assert_usage_error(name, f"unknown command '{name}'")
        # "ping" is a command, but not a subcommand of "net".
        self.assert_usage_error("net pnig", "unknown net subcommand 'pnig'")

    def test_suggests_command_between_other_arguments(self) -> None:
        for arguments in ("pnig 0@lo", "pnig --help", "pnig ping", "--control @test pnig",
                          "--control=@test pnig", "--cont @test pnig"):
            self.assert_usage_error(arguments, "unknown command 'pnig'; did you mean 'ping'?")

    def test_option_value_is_not_a_command(self) -> None:
        self.assertIn("cannot connect to control socket @test",
                      self.run_ulnet("--control @test net show", 1).stderr)

    def test_replaces_control_characters_in_name(self) -> None:
        self.assert_usage_error("\x1b[2J", "unknown command '?[2J'")


if __name__ == "__main__":
    main()
