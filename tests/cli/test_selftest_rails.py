"""ulnet selftest on rails that are slow or dead."""

import json
import subprocess
from typing import Any

from .case import ProgramCase, main

SLOW_CLASS, DEAD_CLASS, HEALTHY_CLASS = "1:1", "1:2", "1:3"
A1, A2, B1, B2 = (f"127.0.0.{host}@tcp" for host in (11, 12, 21, 22))
# A slow rail completes 4 RPCs per second. Healthy rails are limited to 150, so that their rates do
# not depend on the host's load: to look slow, one must complete fewer than 12.
WORKLOAD = "write --size 32K --concurrency 1 --seconds 0.2 --slow 8"


def run_command(command: str) -> None:
    subprocess.run(f"PATH=$PATH:/usr/sbin:/sbin; {command}", shell=True, check=True)


class SelftestRails(ProgramCase):
    """Traffic control on `lo` impairs single NIDs."""

    def setUp(self) -> None:
        try:
            run_command("tc qdisc add dev lo root handle 1: htb default 3")
            self.addCleanup(run_command, "tc qdisc del dev lo root")
            run_command(
                "ip link set lo mtu 1500 gso_max_size 1500 && "
                f"tc class add dev lo parent 1: classid {SLOW_CLASS} htb rate 1mbit && "
                f"tc class add dev lo parent 1: classid {DEAD_CLASS} htb rate 1mbit && "
                f"tc class add dev lo parent 1: classid {HEALTHY_CLASS} htb rate 40mbit "
                "quantum 1500 && "
                f"tc qdisc add dev lo parent {DEAD_CLASS} pfifo limit 0 && "
                "tc filter add dev lo parent 1: protocol ip u32")
        except subprocess.CalledProcessError:
            self.skipTest("the kernel lacks the htb queueing discipline or the u32 classifier")

    def impair_rail(self, nid: str, traffic_class: str) -> None:
        for end in "src", "dst":
            run_command(f"tc filter add dev lo parent 1: protocol ip u32 "
                        f"match ip {end} {nid.split('@')[0]} flowid {traffic_class}")

    def start_node(self, *nids: str) -> None:
        nid_flags = " ".join(f"--nid {nid}" for nid in nids)
        self.start_server(f"--selftest {nid_flags} --control @{nids[0]}")

    def run_matrix(self, arguments: str) -> tuple[Any, str]:
        """Returns the report and the error output of a matrix test that must fail."""
        result = self.run_ulnet(f"selftest {WORKLOAD} --matrix --json {arguments}", 1)
        return json.loads(result.stdout), result.stderr

    def assert_verdicts(self, report: Any, verdicts: list[str], suspects: list[str]) -> None:
        self.assertEqual([pair["verdict"] for pair in report["pairs"]], verdicts, report)
        self.assertEqual([suspect["nid"] for suspect in report["suspects"]], suspects, report)

    def test_matrix_names_a_slow_rail_that_is_not_listed(self) -> None:
        self.start_node(A1, A2)
        self.start_node(B1, B2)
        self.impair_rail(A2, SLOW_CLASS)
        report, errors = self.run_matrix(f"--from {A1} --to {B1},{B2}")
        self.assert_verdicts(report, ["good", "good", "slow", "slow"], [A2])
        self.assertEqual(errors.count("@tcp"), 1, errors)

    def test_matrix_names_the_slow_node_of_two(self) -> None:
        self.start_node(A1)
        self.start_node(B1)
        self.impair_rail(B1, SLOW_CLASS)
        self.assert_verdicts(self.run_matrix(f"--from {A1} --to {B1}")[0], ["slow"], [B1])

    def test_matrix_names_a_dead_rail_and_omits_pairs_across_nets(self) -> None:
        self.start_node(A1, f"{A2}1")
        self.start_node(B1, f"{B2}1")
        self.impair_rail(B2, DEAD_CLASS)
        report, _ = self.run_matrix(f"--from {A1},{A2}1 --to {B1},{B2}1 --timeout 1")
        self.assert_verdicts(report, ["good", "dead"], [f"{B2}1"])


class DeadPrimaryRail(ProgramCase):
    def test_console_uses_the_other_rail_of_a_known_peer(self) -> None:
        subnets = "198.51.100", "198.18.0"
        primary, secondary = (f"{subnet}.2@tcp" for subnet in subnets)
        host = self.enterContext(subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
        assert host.stdin and host.stdout
        host.stdin.write(b"\n")
        host.stdout.readline()  # The namespace exists once `cat` runs.
        on_server = f"nsenter --net --target {host.pid}"
        for index, subnet in enumerate(subnets):
            run_command(f"ip link add rail{index} type veth peer rail{index} netns {host.pid}")
            for prefix, number in ("", 1), (on_server, 2):
                run_command(f"{prefix} ip address add {subnet}.{number}/24 dev rail{index} && "
                            f"{prefix} ip link set rail{index} up")
        run_command(f"{on_server} tc qdisc add dev rail0 root pfifo limit 0")
        self.start_server(f"--selftest --nid {primary} --nid {secondary}", on_server.split())

        command = f"selftest ping --to {primary} --concurrency 1 --seconds 0.3"
        path = self.write_files(
            f"peer:\n- primary nid: {primary}\n  peer ni:\n  - nid: {secondary}\n")
        self.run_ulnet(f"{command} --config {path}")
        self.start_server(" ".join(f"--nid {subnet}.1@tcp" for subnet in subnets)
                          + f" --peer {primary},{secondary}")
        self.run_ulnet(command)


if __name__ == "__main__":
    main()
