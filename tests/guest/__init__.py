"""Virtual machines for tests that need RDMA devices or kernel modules.

    with Network() as network, Guest(network) as guest:
        guest.add_rdma_device()
        server = network.host.start("some-server")
        server.wait_for("ready")
        status, output = guest.run(f"some-client {network.host.address.ipv4}")

Leaving the block stops every program and removes the network. `get_skip_reason()` reports
whether this machine can run guests.
"""

from .guest import Guest
from .machine import Address, Machine
from .network import BRIDGE, Host, Network
from .process import TIMEOUT, CommandError, Process, Result
from .requirements import get_skip_reason

__all__ = [
    "BRIDGE",
    "TIMEOUT",
    "Address",
    "CommandError",
    "Guest",
    "Host",
    "Machine",
    "Network",
    "Process",
    "Result",
    "get_skip_reason",
]
