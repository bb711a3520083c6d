"""A node keeps serving its peers with many idle connections or no free file descriptors."""

import json
import resource
import select
import socket
from pathlib import Path

from .case import ProgramCase, main

SERVER = "--selftest --nid 127.0.0.2@tcp --accept all"


class ResourceExhaustion(ProgramCase):
    def open_idle_connections(self, count: int) -> None:
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        if hard_limit < count + 100:
            self.skipTest(f"RLIMIT_NOFILE is {hard_limit}, but {count + 100} is required")
        for _ in range(count):
            self.enterContext(socket.create_connection(("127.0.0.2", 988)))

    def skip_under_ubsan(self) -> None:
        if b"libubsan" in Path(self.program).read_bytes():
            self.skipTest("UBSan needs free descriptors to check virtual calls")

    def assert_serves_with_idle_connections(self, connection_count: int) -> None:
        load = self.start_ulnet(
            "selftest write --to 127.0.0.2@tcp --source 127.0.0.3@tcp --size 64K "
            "--check full --seconds 1.5 --json")
        self.open_idle_connections(connection_count)
        self.run_ping("--source 127.0.0.4@tcp 127.0.0.2@tcp")
        self.assertEqual(json.loads(self.wait_for_exit(load).stdout)["errors"], 0)

    def test_serves_with_5000_connections_without_hello(self) -> None:
        self.start_server(SERVER)
        self.assert_serves_with_idle_connections(5000)

    def test_serves_at_descriptor_limit(self) -> None:
        self.skip_under_ubsan()
        server = self.start_server(SERVER, ["prlimit", "--nofile=48"])
        self.assert_serves_with_idle_connections(500)
        server.terminate()
        self.assertIn("Too many open files", self.wait_for_exit(server).stderr)

    def test_keeps_slow_hello_connection_on_last_descriptor(self) -> None:
        self.skip_under_ubsan()
        server = self.start_server(SERVER)
        descriptors = Path(f"/proc/{server.pid}/fd")
        initial_count = len(list(descriptors.iterdir()))
        limit, hard_limit = initial_count, resource.prlimit(server.pid, resource.RLIMIT_NOFILE)[1]
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (limit, hard_limit))
        client = self.enterContext(socket.create_connection(("127.0.0.2", 988)))
        # A thread blocked in accept() reserves a descriptor that /proc does not list.
        while len(list(descriptors.iterdir())) == initial_count:
            limit += 1
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (limit, hard_limit))
            self.assertEqual(select.select([client], [], [], 0.3)[0], [],
                             "the server closed the connection")


if __name__ == "__main__":
    main()
