"""A private network: one bridge in a new namespace, with no external route."""

import contextlib
import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Sequence
from typing import Self

from .machine import Address, Machine
from .process import Process

BRIDGE = "br0"


class Host(Machine):
    """Runs commands natively, inside the network's namespace."""

    def __init__(self, network: "Network") -> None:
        self.addresses = []
        self._network = network
        self._processes: list[Process] = []

    def add_address(self) -> Address:
        address = self._network.new_address()
        self._assign_address(address, BRIDGE)
        self.addresses.append(address)
        return address

    def start(self, command: str, pass_fds: Sequence[int] = ()) -> Process:
        # The parent-death signal kills the command even if this process gets SIGKILL. It is tied
        # to the calling thread, so that thread must outlive the command.
        child = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "ip", "netns", "exec", self._network.name,
             "bash", "-c", command],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            errors="replace", pass_fds=pass_fds, start_new_session=True)

        def send_signal(signal_number: int) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal_number)

        def forward_output() -> None:
            with child:
                for line in child.stdout or ():
                    process.on_output(line)
            process.on_exit(child.returncode)

        process = Process(command, send_signal)
        self._processes.append(process)
        threading.Thread(target=forward_output, daemon=True).start()
        return process

    def kill_all(self) -> None:
        for process in self._processes:
            process.signal(signal.SIGKILL)
        for process in self._processes:
            process.wait()


class Network:
    """A context manager. After `lifetime` seconds it kills all remaining processes."""

    def __init__(self, lifetime: float = 1800) -> None:
        self.name = f"ulnet-test-{os.getpid()}-{secrets.token_hex(3)}"
        self.host = Host(self)
        self._address_count = 0
        self._watchdog = threading.Timer(lifetime, self.host.kill_all)
        self._watchdog.daemon = True

    def new_address(self) -> Address:
        """Never reuses an address, so that a peer's cached state cannot affect a later test."""
        if self._address_count == 254:
            raise RuntimeError("all 254 addresses of the test network are allocated")
        self._address_count += 1
        return Address(self._address_count)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            # Make SIGTERM unwind the stack, as Ctrl-C does.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            cleanup.callback(signal.signal, signal.SIGTERM, previous)
            subprocess.check_call(["ip", "netns", "add", self.name])
            cleanup.callback(subprocess.check_call, ["ip", "netns", "delete", self.name])
            cleanup.callback(self.host.kill_all)
            self._watchdog.start()
            cleanup.callback(self._watchdog.cancel)
            # Without a fixed MAC address, a bridge changes its address when its ports change.
            self.host.check(
                f"ip link set lo up && ip link add {BRIDGE} address {Address(0).mac} up "
                "type bridge mcast_snooping 0")
            self.host.add_address()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
