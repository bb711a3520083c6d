"""The host side of the connection to a guest's agent."""

import contextlib
import itertools
import json
import signal
import socket
import threading

from .process import Process


class Channel:
    def __init__(self, connection: socket.socket, qemu: Process) -> None:
        self._connection = connection
        self._qemu = qemu
        self._command_ids = itertools.count()
        self._lock = threading.Lock()
        self._running: dict[int, Process] = {}
        self._is_open = True
        threading.Thread(target=self._receive, daemon=True).start()

    def start(self, command: str) -> Process:
        command_id = next(self._command_ids)
        process = Process(
            command, lambda signal_number: self._send(command_id, "signal", signal_number))
        with self._lock:
            if not self._is_open:
                raise process.make_error(f"cannot run. {self._describe_shutdown()}")
            self._running[command_id] = process
        self._send(command_id, "start", command)
        return process

    def _send(self, command_id: int, opcode: str, argument: str | int) -> None:
        # If the guest has stopped, the receive thread reports the error.
        with self._lock, contextlib.suppress(OSError):
            self._connection.sendall(json.dumps([command_id, opcode, argument]).encode() + b"\n")

    def _receive(self) -> None:
        # A guest that crashes may leave a partial line, which raises ValueError.
        with contextlib.suppress(OSError, ValueError), self._connection.makefile() as replies:
            for line in replies:
                command_id, opcode, argument = json.loads(line)
                if opcode == "output":
                    self._running[command_id].on_output(argument)
                else:
                    self._running.pop(command_id).on_exit(argument)
        self._qemu.kill()  # also waits for the remaining console output
        with self._lock:
            self._is_open = False
        for process in self._running.values():
            process.on_output(self._describe_shutdown())
            process.on_exit(-signal.SIGKILL)

    def _describe_shutdown(self) -> str:
        return f"The guest has stopped. Console output:\n{self._qemu.output}"
