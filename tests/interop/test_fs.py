"""`ulnet fs` and `ulnet doctor` against a kernel file system: directly, routed and over RDMA."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

from tests.guest import Guest, Machine

from .case import InteropCase
from .file_system import (DELAY_OST_START, DROP_MDT_STATFS, ONCE, PAUSE_REQUESTS, FileSystem,
                          KernelClient, get_file_system_skip_reason)
from .lustre import FAST_ROUTER_CHECKS, ROUTER_CHECK_SECONDS, KernelNode
from .test_tcp import UNPRIVILEGED

LONG_TIMEOUT = "--timeout 100"


def split_table(text: str) -> list[list[str]]:
    return [line.split() for line in text.strip().splitlines()]


class FsCase(InteropCase):
    """One file system per class. A test fails if it leaves an export or a server error behind."""

    client_machine: Machine
    fs: ClassVar[FileSystem]
    client: ClassVar[KernelClient]
    nids: ClassVar[list[str]]
    permanent_client_uuids: ClassVar[set[str]]

    @classmethod
    def get_unsupported_reason(cls) -> str | None:
        return get_file_system_skip_reason(cls.lustre)

    @classmethod
    def start_file_system(cls, net: str, ipv6: bool = False) -> None:
        cls.nids = [cls.kernel.add_net(net, ipv6=ipv6)]
        cls.fs = cls.enterClassContext(FileSystem(cls.kernel, cls.nids[0], ost_count=3))
        cls.client = cls.enterClassContext(KernelClient(cls.kernel, cls.fs.source))
        cls.client.run_lfs("df")  # blocks until the client has connected to every target
        cls.fs.run_lctl("set_param mgs.MGS.live.demo=state=full")  # otherwise takes minutes
        cls.permanent_client_uuids = cls.fs.read_client_uuids()
        cls.kernel.read_log_errors()

    def setUp(self) -> None:
        self.client_machine = self.host
        self.addCleanup(self.assert_servers_clean)

    def assert_servers_clean(self) -> None:
        self.assertEqual(self.fs.read_client_uuids(), self.permanent_client_uuids)
        # The guest's own MDT and client may log errors about a stopped OST at any time.
        self.assertEqual(
            [line for line in self.kernel.read_log_errors() if " 0@lo " not in line], [])

    def wait_for_log(self, text: str) -> None:
        self.wait_until(lambda: text in self.kernel.guest.read_dmesg(), f"the kernel logs {text!r}")

    def run_ulnet(self, arguments: str, status: int = 0, command_prefix: str = "") -> str:
        result = self.client_machine.run(f"{command_prefix} {self.make_command(arguments)}")
        self.assertEqual(result.status, status, result.output)
        return result.output

    def run_ulnet_json(self, arguments: str, status: int = 0, command_prefix: str = "") -> Any:
        return json.loads(self.run_ulnet(f"{arguments} --json 2>/dev/null", status, command_prefix))

    def assert_matches_lfs(self, arguments: str) -> None:
        for flags in ("", "-h", "-i", "-i -h"):
            expected = self.client.run_lfs(f"df {flags}").replace(self.client.mount_point, "/demo")
            actual = self.run_ulnet(f"fs df {flags} {LONG_TIMEOUT} {arguments}")
            self.assertEqual(split_table(actual), split_table(expected))

        # lfs prints local device names, as in demo-OST0000-osc-ffff8881 and MGC192.0.2.2@tcp.
        expected = re.sub(r"-(osc|mdc)-\w+", "", self.client.run_lfs("check servers"))
        self.assertCountEqual(split_table(self.run_ulnet(f"fs check {LONG_TIMEOUT} {arguments}")),
                              split_table(re.sub(r"MGC\S+", "MGS", expected)))

        listing = self.client.run_lfs("mdts") + self.client.run_lfs("osts")
        expected_targets = re.findall(r"^(\d+): (\S+) ACTIVE", listing, re.M)
        targets = self.run_ulnet_json(f"fs targets {LONG_TIMEOUT} {arguments}")["targets"]
        self.assertEqual([(str(target["index"]), target["uuid"]) for target in targets],
                         expected_targets)
        for target in targets:
            self.assertEqual(target["servers"], [self.nids])
            self.assertEqual(target["last_on"], self.nids)

    def assert_copies_files(self, flags: str = "") -> None:
        """One file needs bulk transfers from every OST, and the other a short read."""
        expected = self.client.check(
            "[ -e files ] || { mkdir files; lfs setstripe -c 3 -S 2M files/large; "
            "seq 1500000 >files/large; echo text >files/small; }; cd files; md5sum *")
        copy = self.make_command(f"fs cp -r {LONG_TIMEOUT} {flags} {self.fs.source}/files .")
        actual = self.client_machine.check(
            f"cd $(mktemp -d) && trap \"rm -r $PWD\" EXIT && {copy} && cd files && md5sum *")
        self.assertEqual(actual, expected)

    def get_failed_step(self, arguments: str, command_prefix: str = "") -> dict[str, str]:
        """Runs `ulnet doctor` and returns its only failed step."""
        steps = self.run_ulnet_json(f"doctor {arguments}", 1, command_prefix)["steps"]
        (failed_step,) = [step for step in steps if step["verdict"] == "fail"]
        return dict(failed_step)


class Fs(FsCase):
    """Tests run in name order. Those that change the targets must sort last."""

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.start_file_system("tcp")

    def test_agrees_with_lfs_over_tcp(self) -> None:
        self.assert_matches_lfs(self.fs.source)

    def test_accepts_a_host_name_in_the_mount_source(self) -> None:
        hosts_path = self.kernel.guest.shared / "hosts"
        hosts_path.write_text(f"{self.kernel.guest.address.ipv4} fs-0abc.example.com\n")
        prefix = f"""unshare --mount sh -c 'mount --bind {hosts_path} /etc/hosts && "$@"' -"""
        arguments = f"{LONG_TIMEOUT} fs-0abc.example.com@tcp:/demo"
        report = self.run_ulnet_json(f"fs check {arguments}", command_prefix=prefix)
        self.assertEqual(report["mgs"], self.nids[0])
        self.run_ulnet(f"doctor {arguments}", command_prefix=prefix)

    def test_fails_over_to_the_second_mgs(self) -> None:
        absent_nid = f"{self.host.add_address().ipv4}@tcp"
        source = f"--source {self.host.address.ipv4}@tcp"
        report = self.run_ulnet_json(
            f"fs check {LONG_TIMEOUT} {source} {absent_nid}:{self.fs.source}")
        self.assertEqual(report["mgs"], self.nids[0])

    def test_resends_a_dropped_request(self) -> None:
        with self.fs.inject_fault(DROP_MDT_STATFS | ONCE):
            self.run_ulnet(f"fs df {LONG_TIMEOUT} {self.fs.source}")
        log = self.kernel.guest.read_dmesg(clear=True)
        self.assertRegex(log, r"MDT0000: Client .* reconnecting")

    def test_continues_after_eviction(self) -> None:
        with self.fs.inject_fault(DROP_MDT_STATFS | ONCE):
            command = self.host.start(self.make_command(f"fs df {LONG_TIMEOUT} {self.fs.source}"))
            self.wait_for_log("fail_loc=11e")
            self.fs.run_lctl(f"set_param mdt.*.evict_client=nid:{self.host.address.ipv4}@tcp")
            self.assertEqual(command.wait().status, 0, command.output)
        log = self.kernel.guest.read_dmesg(clear=True)
        self.assertIn("evicting", log)
        self.assertNotIn("reconnecting", log)

    def test_early_replies_extend_the_deadline(self) -> None:
        with self.fs.inject_fault(PAUSE_REQUESTS, 4000):
            command = self.host.start(
                self.make_command(f"fs targets {LONG_TIMEOUT} {self.fs.source}"))
            # Only the request after CONNECT is delayed beyond its 16 s timeout.
            for current_ms, next_ms in ((4000, 20000), (20000, 1)):
                self.wait_for_log(f"sleeping for {current_ms}ms")
                self.fs.run_lctl(f"set_param fail_val={next_ms}")
            self.assertEqual(command.wait().status, 0, command.output)
        self.assertNotIn("reconnecting", self.kernel.guest.read_dmesg(clear=True))

    def test_imperative_recovery_stays_full(self) -> None:
        with self.fs.inject_fault(PAUSE_REQUESTS, 1500):
            command = self.host.start(
                self.make_command(f"fs targets {LONG_TIMEOUT} {self.fs.source}"))
            states = set()
            while command.running:
                states |= set(re.findall(r" state: (\w+)",
                                         self.fs.run_lctl("get_param -n mgs.MGS.live.demo")))
        self.assertEqual((command.wait().status, states), (0, {"full"}), command.output)
        self.kernel.guest.read_dmesg(clear=True)

    def test_interrupt_disconnects(self) -> None:
        with self.fs.inject_fault(DROP_MDT_STATFS):
            command = self.host.start(self.make_command(f"fs df {LONG_TIMEOUT} {self.fs.source}"))
            self.wait_for_log("fail_loc=11e")
            self.assertGreater(self.fs.read_client_uuids(), self.permanent_client_uuids)
            command.signal(signal.SIGINT)
            status, output = command.wait()
        self.assertEqual(status, 1, output)
        self.assertIn("interrupted", output)
        self.kernel.guest.read_dmesg(clear=True)

    def test_doctor_succeeds_on_a_healthy_file_system(self) -> None:
        steps = self.run_ulnet_json(f"doctor {LONG_TIMEOUT} {self.fs.source}")["steps"]
        self.assertEqual([step["step"] for step in steps if step["verdict"] == "pass"],
                         ["local interface", "route", "port", "source port", "handshake", "ping",
                          "large send", "large receive", "advertised NID", "MGS", "file system",
                          *["target"] * 4])

    def test_doctor_reports_wrong_port(self) -> None:
        failed_step = self.get_failed_step(f"--port 989 {self.fs.source}")
        self.assertEqual(failed_step["step"], "port")
        self.assertIn("port 989", failed_step["detail"])

    def test_doctor_reports_wrong_net(self) -> None:
        failed_step = self.get_failed_step(f"{self.nids[0]}7:/demo")
        self.assertEqual(failed_step["step"], "handshake")
        self.assertIn("wrong NID or net", failed_step["detail"])
        self.assertIn("No matching NI", "".join(self.kernel.read_log_errors()))

    def test_doctor_reports_refused_source_port(self) -> None:
        failed_step = self.get_failed_step(self.fs.source, command_prefix=UNPRIVILEGED)
        self.assertEqual(failed_step["step"], "source port")
        self.assertIn("CAP_NET_BIND_SERVICE", failed_step["remedy"])
        self.assertIn("insecure port", "".join(self.kernel.read_log_errors()))

    def test_doctor_reports_wrong_name(self) -> None:
        failed_step = self.get_failed_step(f"{self.nids[0]}:/Demo")
        self.assertEqual((failed_step["step"], failed_step["subject"]), ("file system", "Demo"))
        self.assertEqual(self.fs.run_lctl("get_param -n mgs.MGS.filesystems").split(), ["demo"])

    def test_stopped_ost_is_reported(self) -> None:
        self.fs.stop_target("OST0001")
        report = self.run_ulnet_json(f"fs df {LONG_TIMEOUT} {self.fs.source}", 1)
        self.assertEqual([target["status"] for target in report["targets"]],
                         ["active", "active", "down", "active"])
        failed_step = self.get_failed_step(f"{LONG_TIMEOUT} {self.fs.source}")
        self.assertEqual((failed_step["step"], failed_step["subject"]), ("target", "demo-OST0001"))
        self.assertIn("is not running on this server", failed_step["detail"])

        self.fs.run_lctl("conf_param demo-OST0001.osc.active=0")
        self.assertIn("demo-OST0001 inactive.",
                      self.run_ulnet(f"fs check {LONG_TIMEOUT} {self.fs.source}"))
        self.permanent_client_uuids.discard("demo-MDT0000-lwp-OST0001_UUID")
        self.kernel.read_log_errors()  # The server logs each attempt to reach the OST.

    def test_target_that_is_starting_is_not_down(self) -> None:
        def get_statuses() -> dict[str, str]:
            output = self.host.run(
                self.make_command(f"fs check --json {self.fs.source} 2>/dev/null"))
            return {target["uuid"]: target["status"]
                    for target in json.loads(output.output)["targets"]}

        with self.fs.inject_fault(DELAY_OST_START), ThreadPoolExecutor() as executor:
            start_future = executor.submit(self.fs.start_target, "OST000a")
            self.wait_for_log("id 247 sleeping")
            self.assertEqual(get_statuses()["demo-OST000a_UUID"], "recovering")
            start_future.result()
        self.assertEqual(get_statuses()["demo-OST000a_UUID"], "active")
        self.permanent_client_uuids.update(
            uuid for uuid in self.fs.read_client_uuids() if uuid.startswith("demo-"))
        self.kernel.read_log_errors()  # The injected fault is logged as an error.


class FsOverIpv6(FsCase):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.start_file_system("tcp", ipv6=True)

    def test_agrees_with_lfs(self) -> None:
        self.assert_matches_lfs(self.fs.source)

    def test_copies_files(self) -> None:
        self.assert_copies_files()


class FsThroughKernelRouter(FsCase):
    # A kernel router marks its client-side NI down while no node on that net pings it, as here.
    lnet_parameters = f"{FAST_ROUTER_CHECKS} avoid_asym_router_failure=0"
    router: ClassVar[KernelNode]
    gateway: ClassVar[str]

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        guest = cls.enterClassContext(Guest(cls.network, nics=2))
        cls.router = KernelNode(guest, cls.lustre, FAST_ROUTER_CHECKS)
        cls.gateway = cls.router.add_net("tcp")
        cls.router.add_net("tcp1", nic=1)
        cls.router.run_lnetctl("set routing 1")
        cls.start_file_system("tcp1")

    def setUp(self) -> None:
        super().setUp()
        if "gateway" not in self.kernel.run_lnetctl("route show"):
            self.change_return_route("add")
        self.wait_until(lambda: self.kernel.count_routes_up() == 1, "the router has started")
        self.kernel.read_log_errors()  # Each route state change is logged as an error.

    def change_return_route(self, verb: str) -> None:
        gateway = f"{self.router.guest.addresses[1].ipv4}@tcp1"
        self.kernel.run_lnetctl(f"route {verb} --net tcp --gateway {gateway}")

    def test_agrees_with_lfs(self) -> None:
        arguments = f"--route tcp1={self.gateway} {self.fs.source}"
        self.assert_matches_lfs(arguments)
        steps = self.run_ulnet_json(f"doctor {LONG_TIMEOUT} {arguments}")["steps"]
        self.assertEqual([step["detail"] for step in steps if step["step"] == "route"],
                         [f"direct, from {self.host.address.ipv4}@tcp", f"through {self.gateway}"])
        self.assert_large_payloads_pass(arguments)
        self.assertEqual(self.router.read_log_errors(), [])

    def test_copies_files(self) -> None:
        self.assert_copies_files(f"--route tcp1={self.gateway}")
        self.assertEqual(self.router.read_log_errors(), [])

    def test_doctor_reports_missing_return_route(self) -> None:
        self.change_return_route("del")
        failed_step = self.get_failed_step(f"--route tcp1={self.gateway} {self.fs.source}")
        self.assertEqual((failed_step["step"], failed_step["subject"]), ("ping", self.nids[0]))
        self.assertIn("a route back to net tcp", failed_step["remedy"])
        self.kernel.read_log_errors()

    def test_doctor_reports_net_missing_on_gateway(self) -> None:
        unreachable_nid = f"{self.kernel.guest.address.ipv4}@tcp7"
        failed_step = self.get_failed_step(f"--route tcp7={self.gateway},hops=1 {unreachable_nid}")
        self.assertEqual(failed_step["step"], "route")
        self.assertIn(f"gateway {self.gateway} is unusable", failed_step["detail"])


class FsOverO2ib(FsCase):
    lnet_parameters = FAST_ROUTER_CHECKS
    guest: ClassVar[Guest]

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.guest = cls.enterClassContext(Guest(cls.network, nics=2))
        for guest in cls.guest, cls.kernel.guest:
            guest.add_rdma_device()
        cls.kernel.load_module("ko2iblnd")
        cls.start_file_system("o2ib")

    def test_agrees_with_lfs(self) -> None:
        self.client_machine = self.guest
        self.assert_matches_lfs(self.fs.source)
        self.assert_large_payloads_pass(self.fs.source, self.guest)

    def test_agrees_with_lfs_from_tcp_through_ulnet(self) -> None:
        o2ib_nid = f"{self.guest.addresses[0].ipv4}@o2ib"
        tcp_nid = f"{self.guest.addresses[1].ipv4}@tcp"
        router = self.guest.start(self.make_command(
            f"serve --routing --nid {tcp_nid} --nid {o2ib_nid} "
            f"--peers-check-interval {ROUTER_CHECK_SECONDS}"))
        self.addCleanup(self._stop_server, router)
        router.wait_for("ready")
        self.kernel.run_lnetctl(f"route add --net tcp --gateway {o2ib_nid}")
        self.addCleanup(self.kernel.run_lnetctl, f"route del --net tcp --gateway {o2ib_nid}")
        self.wait_until(lambda: self.kernel.count_routes_up() == 1, "the route is up")
        self.kernel.read_log_errors()  # Each route state change is logged as an error.
        self.assert_matches_lfs(f"--route o2ib={tcp_nid} {self.fs.source}")
        self.assert_copies_files(f"--route o2ib={tcp_nid}")

    def test_copies_files(self) -> None:
        self.client_machine = self.guest
        self.assert_copies_files()

    def test_doctor_reports_wrong_port(self) -> None:
        self.client_machine = self.guest
        self.assertEqual(self.get_failed_step(f"--o2ib-port 989 {self.fs.source}")["step"], "port")

    def test_doctor_reports_wrong_net(self) -> None:
        self.client_machine = self.guest
        self.assertEqual(self.get_failed_step(f"{self.nids[0]}7:/demo")["step"], "handshake")
        self.kernel.read_log_errors()

    def test_doctor_reports_refused_source_port(self) -> None:
        self.client_machine = self.guest
        self.kernel.guest.check("echo 1 >/sys/module/ko2iblnd/parameters/require_privileged_port")
        failed_step = self.get_failed_step(self.fs.source, command_prefix=UNPRIVILEGED)
        self.assertIn("requires a port below 1024", failed_step["detail"])
        self.assertIn("CAP_NET_BIND_SERVICE", failed_step["remedy"])
        self.assertIn("is not privileged", "".join(self.kernel.read_log_errors()))
