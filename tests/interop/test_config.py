"""ulnet and the kernel interpret configuration files identically."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.guest import Machine

from .case import InteropCase


class Config(InteropCase):
    @contextlib.contextmanager
    def run_server(self, machine: Machine, arguments: str) -> Iterator[None]:
        server = machine.start(self.make_command(f"serve {arguments}"))
        try:
            server.wait_for("ready")
            yield
        finally:
            self._stop_server(server)

    def write_shared_file(self, name: str, text: str) -> tuple[Path, str]:
        """Writes `text` to a shared file, and returns its paths on the host and in the guest."""
        path = self.kernel.guest.shared / name
        path.write_text(text)
        return path, f"/run/shared/{name}"

    def parse_config(self, text: str) -> Any:
        path, _ = self.write_shared_file("parsed.conf", text)
        return json.loads(self.host.check(self.make_command(
            f"config show --json --host eth0={self.kernel.guest.address.ipv4} {path} 2>/dev/null")))

    def start_kernel(self) -> None:
        """Configures LNet with no net."""
        self.kernel.add_net("tcp9")
        self.kernel.run_lnetctl("net del --net tcp9")

    def assert_kernel_imports(self, name: str, text: str) -> None:
        self.start_kernel()
        _, guest_path = self.write_shared_file(name, text)
        self.assertNotIn("errno: -", self.kernel.run_lnetctl(f"import {guest_path}"))

    def test_exports_round_trip_through_the_kernel(self) -> None:
        guest = self.kernel.guest
        nid_flags = f"--nid {guest.address.ipv4}@tcp --nid {guest.address.ipv4}@tcp1"
        gateway = f"{self.host.address.ipv4}@tcp"
        self.enterContext(self.run_server(
            self.host, f"--routing --drain-timeout 1 --nid {gateway} --nid {gateway}2"))
        for index, style in enumerate(("", "--backup")):
            with self.subTest(style):
                with self.run_server(guest, f"{nid_flags} --route tcp2={gateway},hops=1,priority=3 "
                                     f"--routing --tiny-buffers 3000 --peer {gateway},{gateway}2 "
                                     "--peer 192.0.2.250@tcp,192.0.2.251@tcp"):
                    # This ping fails, so that the export contains a peer that is down.
                    guest.run(self.make_command("ping --timeout 5 192.0.2.250@tcp"))
                    exported = guest.check(self.make_command(f"export {style}"))
                    backup = guest.check(self.make_command("export --backup"))
                self.assert_kernel_imports(f"ulnet{index}.conf", exported)
                kernel_export = self.kernel.run_lnetctl(f"export {style}")
                self.kernel.stop()
                self.assertEqual(self.parse_config(kernel_export), self.parse_config(exported))
                self.assertIn("tiny: 3000", kernel_export)

                _, path = self.write_shared_file(f"kernel{index}.conf", kernel_export)
                with self.run_server(guest, "--config /dev/null"):
                    guest.check(self.make_command(f"import {path}"))
                    reexported = guest.check(self.make_command("export --backup"))
                self.assertEqual(self.parse_config(reexported), self.parse_config(backup))

    def test_the_kernel_imports_converted_module_options(self) -> None:
        options = ('options lnet networks="tcp1(eth0),tcp2(eth0)" accept_port=988 '
                   'lnet_transaction_timeout=77\noptions ksocklnd peer_credits=32\n')
        path, _ = self.write_shared_file("options.conf", options)
        converted = self.host.check(self.make_command(f"config show {path} 2>/dev/null"))
        self.assert_kernel_imports("converted.conf", converted)
        kernel_export = self.kernel.run_lnetctl("export --backup")
        self.assertEqual(self.parse_config(kernel_export)["nets"],
                         self.parse_config(options)["nets"])
        self.assertIn("peer_credits: 32", kernel_export)
        self.assertIn("transaction_timeout: 77", kernel_export)

    def test_the_kernel_imports_a_backup_with_acceptor_settings(self) -> None:
        nid = f"{self.kernel.guest.address.ipv4}@tcp"
        flags = f"--nid {nid} --port 9988 --accept all --workers 2"
        with self.run_server(self.kernel.guest, flags):
            backup = self.kernel.guest.check(self.make_command("export --backup 2>/dev/null"))
        self.assertIn("9988", backup)
        self.assert_kernel_imports("acceptor.conf", backup)
        self.assertIn(nid, self.kernel.run_lnetctl("net show"))
