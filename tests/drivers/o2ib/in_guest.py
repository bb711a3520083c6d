"""Runs tests, ulnet and ulnet-bench over Soft-RoCE, in one guest with Debian's kernel.

The guest has two RDMA devices, rxe0 on `rail0` and rxe1 on `rail1`, and an interface `plain`
that has none. All three are dummy links. rail0 has the test NIDs and one IPv6 address.
"""

import argparse
import shlex
import sys
from pathlib import Path

from tests.guest import Guest, Network, get_skip_reason

SKIP_EXIT_STATUS = 77
SETUP_SCRIPT = """
set -e
for rail in 0 1; do
  ip link add rail$rail up mtu 4200 type dummy
  rdma link add rxe$rail type rxe netdev rail$rail
done
for host in {2..13}; do echo address add 198.51.100.$host/32 dev rail0; done | ip -batch -
ip address add 2001:db8:1::2/64 dev rail0 nodad
ip link add plain up type dummy
ip address add 203.0.113.2/32 dev plain
chmod a+rw /dev/infiniband/*
"""
TEST_ENVIRONMENT = "ULNET_TEST_NIDS='198.51.100.[2-13]@o2ib' ULNET_TEST_GUEST=1"
UNPRIVILEGED = "prlimit --memlock=8388608 setpriv --reuid=65534 --regid=65534 --clear-groups"


def install_program(guest: Guest, program: Path) -> str:
    """Copies `program` to /run, because an unprivileged user may lack access to its path."""
    copy = f"/run/{program.name}"
    guest.check(shlex.join(["install", "-m755", str(program.resolve()), copy]))
    return copy


def run_tests(guest: Guest, specification: str, prefix: str) -> bool:
    """Runs PROGRAM=FILTER. Returns true if tests ran, and none failed or was skipped."""
    program, test_filter = specification.split("=", 1)
    installed_path = install_program(guest, Path(program))
    status, output = guest.run(
        f"{TEST_ENVIRONMENT} {prefix} {installed_path} --gtest_filter={shlex.quote(test_filter)}",
        timeout=600)
    print(output, flush=True)
    return status == 0 and "[       OK ]" in output and "[  SKIPPED ]" not in output


def run_programs(guest: Guest, directory: Path) -> None:
    """Runs ulnet and ulnet-bench unprivileged. Each command verifies its data and must succeed."""
    ulnet, bench = (f"{UNPRIVILEGED} {install_program(guest, directory / name)}"
                    for name in ("ulnet", "ulnet-bench"))
    source, client, server = (f"198.51.100.{host}@o2ib" for host in (2, 3, 4))
    port = "--o2ib-port 9987"
    nodes = [guest.start(f"{ulnet} serve --selftest --nid {nid} {port} --accept all")
             for nid in (client, server)]
    for node in nodes:
        node.wait_for("on RDMA port 9987")
    print(guest.check(f"{ulnet} ping --timeout 30 --source {source} {port} {server}"))
    for test in "read", "write":
        print(guest.check(f"{ulnet} selftest {test} --size 4K,1M --check full --seconds 1 "
                          f"--timeout 30 --from {client} --to {server} --source {source} {port}"))
    for node in nodes:
        if node.terminate().status != 0:
            raise node.make_error("exited with a nonzero status after SIGTERM")
    for flags in ("--window 64 --ack", "--pattern get --size 64K --pooled",
                  "--pattern rpc --size 1M"):
        print(guest.check(f"{bench} --nids {client},{server} --seconds 0.3 {flags}"), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for user in "root", "user":
        parser.add_argument(f"--{user}", action="append", default=[], metavar="PROGRAM=FILTER")
    parser.add_argument("--programs", type=Path, metavar="DIR", help="the build directory")
    arguments = parser.parse_args()
    if reason := get_skip_reason():
        print(f"Skipped: {reason}")
        return SKIP_EXIT_STATUS

    modules = ["dummy", "crc32_generic", "rdma_rxe", "rdma_ucm"]
    with Network() as network, Guest(network, modules=modules) as guest:
        guest.check(SETUP_SCRIPT)
        if arguments.programs:
            run_programs(guest, arguments.programs)
        results = [run_tests(guest, entry, UNPRIVILEGED) for entry in arguments.user]
        results += [run_tests(guest, entry, "") for entry in arguments.root]
        if all(results):
            return 0
        print(guest.check("dmesg | grep -v 'speed is unknown' | tail -n 30"))
        return 1


if __name__ == "__main__":
    sys.exit(main())
