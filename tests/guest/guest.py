"""A virtual machine on the test network."""

import contextlib
import shlex
import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from .channel import Channel
from .kernel import get_stock_kernel
from .machine import Address, Machine
from .network import BRIDGE, Network
from .process import CommandError, Process

BOOT_TIMEOUT = 300.0


class Guest(Machine):
    """A context manager that boots Debian's kernel under software emulation: no KVM needed.

    The guest mounts the host's root read-only, so it can run programs built on the host. That
    mount is cached: pass files that change through `shared`, which is mounted at /run/shared.
    Interface eth<N> has `addresses[N]`. `modprobe` loads any stock module.
    """

    shared: Path

    def __init__(self, network: Network, *, nics: int = 1, cpus: int = 1,
                 memory_mib: int = 2048, modules: Sequence[str] = ()) -> None:
        self.addresses = [network.new_address() for _ in range(nics)]
        self._host = network.host
        self._cpus = cpus
        self._memory_mib = memory_mib
        self._modules = modules

    def start(self, command: str) -> Process:
        return self._channel.start(command)

    def read_dmesg(self, clear: bool = False) -> str:
        return self.check("dmesg --read-clear" if clear else "dmesg")

    def get_tap_name(self, nic: int = 0) -> str:
        """Returns the host's interface that leads to eth<nic>."""
        return f"tap{self.addresses[nic].number}"

    def add_rdma_device(self, nic: int = 0) -> None:
        """Adds the Soft-RoCE device rxe<nic> on eth<nic>."""
        self.check("modprobe -a rdma_rxe rdma_ucm && "
                   f"rdma link add rxe{nic} type rxe netdev eth{nic}")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ulnet-")))
            self.shared = directory / "shared"
            self.shared.mkdir()
            for tap in map(self.get_tap_name, range(len(self.addresses))):
                self._host.check(
                    f"ip tuntap add {tap} mode tap && ip link set {tap} master {BRIDGE} up")
                cleanup.callback(self._host.run, f"ip link delete {tap}")

            host_socket, qemu_socket = socket.socketpair()
            cleanup.enter_context(host_socket)
            with qemu_socket:
                command = self._build_qemu_command(directory, qemu_socket.fileno())
                qemu = self._host.start(command, pass_fds=[qemu_socket.fileno()])
            cleanup.callback(qemu.kill)  # the guest has no disk, so it needs no clean shutdown
            self._channel = Channel(host_socket, qemu)
            try:
                self.check("ip link set lo up", BOOT_TIMEOUT)
            except CommandError:
                raise qemu.make_error("did not boot") from None
            self._configure_network()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _build_qemu_command(self, directory: Path, channel_fd: int) -> str:
        kernel = get_stock_kernel()
        arguments = [
            "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-nodefaults", "-no-reboot",
            "-smp", str(self._cpus), "-m", str(self._memory_mib),
            "-display", "none", "-serial", "stdio",
            "-kernel", str(kernel.image), "-initrd", str(kernel.make_initrd(directory)),
            "-append", "console=ttyS0 quiet panic=-1 mitigations=off",
            "-virtfs",
            "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap",
            "-virtfs", f"local,path={self.shared},mount_tag=shared,security_model=none",
            "-chardev", f"socket,id=agent,fd={channel_fd}",
            "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
        ]
        for nic, address in enumerate(self.addresses):
            tap = self.get_tap_name(nic)
            arguments += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no",
                          "-device", f"virtio-net-pci,netdev={tap},mac={address.mac},romfile="]
        return shlex.join(arguments)

    def _configure_network(self) -> None:
        for index, address in enumerate(self.addresses):
            device = f"eth{index}"
            self.check(f"ip link set {device} up")
            self._assign_address(address, device)
            if index > 0:
                self._add_source_routing(address, device)
        if self._modules:
            self.check(f"modprobe -a {shlex.join(self._modules)}")

    def _add_source_routing(self, address: Address, device: str) -> None:
        """The NICs share a subnet, so without source routing all packets would use eth0."""
        table = 1000 + address.number
        for family, source in (("-4", address.ipv4), ("-6", address.ipv6)):
            self.check(f"ip {family} route add default dev {device} table {table} && "
                       f"ip {family} rule add from {source} table {table}")
