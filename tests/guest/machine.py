"""The common interface of the host and a guest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from .process import TIMEOUT, Process, Result


@dataclass(frozen=True)
class Address:
    """The addresses of one NIC on the test network, in the documentation ranges."""

    number: int

    @property
    def ipv4(self) -> str:
        return f"192.0.2.{self.number}"

    @property
    def ipv6(self) -> str:
        return f"2001:db8::{self.number}"

    @property
    def mac(self) -> str:
        return f"52:54:00:00:00:{self.number:02x}"


class Machine(ABC):
    """Runs bash command lines as root."""

    addresses: list[Address]

    @property
    def address(self) -> Address:
        return self.addresses[0]

    @abstractmethod
    def start(self, command: str) -> Process:
        """Starts `command` in the background. It is killed when the machine stops."""

    def run(self, command: str, timeout: float = TIMEOUT) -> Result:
        return self.start(command).wait(timeout)

    def check(self, command: str, timeout: float = TIMEOUT) -> str:
        """Returns the output of `command`. Raises CommandError on a nonzero exit status."""
        process = self.start(command)
        status, output = process.wait(timeout)
        if status != 0:
            raise process.make_error(f"exited with status {status}")
        return output

    def _assign_address(self, address: Address, device: str) -> None:
        # Without nodad, bind() fails until duplicate address detection has finished.
        self.check(f"ip address add {address.ipv4}/24 dev {device} && "
                   f"ip address add {address.ipv6}/64 dev {device} nodad")
