"""Races the commands on files against Lustre's kernel client, iperf3 and themselves.

    python3 -m bench.files [DIR] [--races cat,delay,scale,guest,zfs] [--quick]

cat, delay and scale run on loopback. guest and zfs need DIR, one built Lustre version (see
tests/interop/README.md), and root. There both clients run in one emulated guest, so only the ratios
are meaningful; the servers are `ulnet fs serve` on the host, or Lustre on ZFS in a second guest.

Each run starts with an empty client cache, and its result is verified. The figures are medians of
interleaved rounds. The kernel client is tuned, and continues with its fastest tool of round 1.
The exit status is 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from tests.cli.case import enter_private_network
from tests.guest import get_skip_reason
from tests.guest.kernel import get_stock_kernel

from .files_guest import GUEST_RACES, WORKS
from .files_host import HOST_RACES
from .files_race import TABLE_HEADER, Row

RACES: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {**HOST_RACES, **GUEST_RACES}
# Each flag's help text, default, and default with --quick.
SIZES = {
    "rounds": ("number of rounds", 3, 1),
    "files": ("number of small files", 5000, 1600),
    "zfs-files": ("number of small files on ZFS", 1600, 480),
    "large-mib": ("size of the large file in a guest", 256, 128),
    "cat-mib": ("size of the file for cat", 4096, 2048),
    "entries": ("number of files for scale", 1_000_000, 1_000_000),
}


def make_list_parser(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse_list(text: str) -> list[str]:
        if not set(text.split(",")) <= set(choices):
            raise argparse.ArgumentTypeError(f"must be among {','.join(choices)}, got {text}")
        return text.split(",")

    return parse_list


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench.files", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lustre", metavar="DIR", nargs="?", type=lambda path: Path(path).resolve())
    parser.add_argument("--ulnet", type=lambda path: Path(path).resolve(),
                        default=str(Path(__file__).parent.parent / "build/release/ulnet"))
    parser.add_argument("--races", type=make_list_parser(RACES), metavar=",".join(RACES),
                        help="default: all that can run with or without DIR")
    parser.add_argument("--works", type=make_list_parser(WORKS), metavar=",".join(WORKS),
                        default=list(WORKS), help="the rows of guest and zfs (default: all)")
    parser.add_argument("--quick", action="store_true",
                        help="use defaults with which all races take under 10 minutes")
    is_quick = "--quick" in sys.argv
    for name, (text, default, quick_default) in SIZES.items():
        parser.add_argument(f"--{name}", type=int, metavar="N",
                            default=quick_default if is_quick else default,
                            help=f"{text} (default: {default}; with --quick {quick_default})")
    options = parser.parse_args()
    options.races = options.races or (list(RACES) if options.lustre else list(HOST_RACES))
    if GUEST_RACES.keys() & options.races:
        if reason := get_skip_reason() if options.lustre else "guest and zfs need DIR":
            parser.error(reason)
        get_stock_kernel()  # Its download is impossible in the private network.
    return options


def main() -> int:
    options = parse_options()
    enter_private_network(keep_users=True)
    print(TABLE_HEADER, flush=True)
    are_targets_met = True
    for name in options.races:
        for row in RACES[name](options):
            print(row, flush=True)
            are_targets_met &= row.is_met
    return 0 if are_targets_met else 1


if __name__ == "__main__":
    sys.exit(main())
