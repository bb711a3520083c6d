"""Runs inside a guest, and executes the requests that `Channel` sends over virtio serial.

Each message is one line of JSON: [command_id, opcode, argument]. The requests are "start" and
"signal"; the replies are "output" and "exit". When the port closes, the agent exits, which
stops the guest.
"""

import contextlib
import json
import os
import subprocess
import threading


class Agent:
    def __init__(self) -> None:
        name = next(name for name in os.listdir("/dev") if name.startswith("vport"))
        port = os.open(f"/dev/{name}", os.O_RDWR)  # the port can be opened only once
        self._requests = open(port, "rb")
        self._replies = open(port, "wb", closefd=False)
        self._send_lock = threading.Lock()
        self._children: dict[int, subprocess.Popen[str]] = {}

    def serve(self) -> None:
        for line in self._requests:
            command_id, opcode, argument = json.loads(line)
            if opcode == "start":
                self._start(command_id, argument)
            elif child := self._children.get(command_id):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, argument)

    def _start(self, command_id: int, command: str) -> None:
        self._children[command_id] = subprocess.Popen(
            ["bash", "-c", command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, errors="replace", start_new_session=True)
        threading.Thread(target=self._forward_output, args=[command_id], daemon=True).start()

    def _forward_output(self, command_id: int) -> None:
        with self._children[command_id] as child:
            for line in child.stdout or ():
                self._send(command_id, "output", line)
        del self._children[command_id]
        self._send(command_id, "exit", child.returncode)

    def _send(self, command_id: int, opcode: str, argument: str | int) -> None:
        with self._send_lock:
            self._replies.write(json.dumps([command_id, opcode, argument]).encode() + b"\n")
            self._replies.flush()


if __name__ == "__main__":
    Agent().serve()
