"""A handle to a command that runs on the host or in a guest."""

import signal
import threading
from collections.abc import Callable
from typing import NamedTuple

# In seconds. Long, because emulation is slow and the machine may be busy.
TIMEOUT = 120.0


class CommandError(Exception):
    """A command failed or timed out."""


class Result(NamedTuple):
    status: int  # the negated signal number if a signal killed the command
    output: str  # standard output and standard error, interleaved


class Process:
    """Created by `Machine.start`. The machine calls `on_output` and `on_exit`."""

    def __init__(self, command: str, send_signal: Callable[[int], None]) -> None:
        self.command = command
        self.killed = False  # true after `kill` has stopped the running command
        self._send_signal = send_signal
        self._condition = threading.Condition()
        self._lines: list[str] = []
        self._next_line_index = 0
        self._status: int | None = None

    @property
    def running(self) -> bool:
        return self._status is None

    @property
    def output(self) -> str:
        return "".join(self._lines)

    def wait_for(self, text: str, timeout: float = TIMEOUT) -> str:
        """Returns the next line that contains `text`."""
        def has_match() -> bool:
            return any(text in line for line in self._lines[self._next_line_index:])

        with self._condition:
            self._condition.wait_for(lambda: has_match() or not self.running, timeout)
            for line in self._lines[self._next_line_index:]:
                self._next_line_index += 1
                if text in line:
                    return line
        suffix = f"within {timeout:g} s" if self.running else f"and exited with {self._status}"
        raise self.make_error(f"did not print {text!r} {suffix}")

    def wait(self, timeout: float = TIMEOUT) -> Result:
        """Waits for the command to exit. After `timeout`, kills it and raises CommandError."""
        with self._condition:
            self._condition.wait_for(lambda: not self.running, timeout)
        if self._status is None:
            self.signal(signal.SIGKILL)
            raise self.make_error(f"did not finish within {timeout:g} s")
        return Result(self._status, self.output)

    def signal(self, signal_number: int) -> None:
        """Signals the command and its children, unless it has exited."""
        if self.running:
            self._send_signal(signal_number)

    def terminate(self) -> Result:
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> Result:
        self.killed = self.killed or self.running
        self.signal(signal.SIGKILL)
        return self.wait()

    def make_error(self, description: str) -> CommandError:
        return CommandError(f"`{self.command}` {description}. Output:\n{self.output}")

    def on_output(self, line: str) -> None:
        with self._condition:
            self._lines.append(line)
            self._condition.notify_all()

    def on_exit(self, status: int) -> None:
        with self._condition:
            self._status = status
            self._condition.notify_all()
