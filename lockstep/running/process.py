"""The harness's handle on one worker process: it answers, or it is an error that says why."""

import errno
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from lockstep.running import wire
from lockstep.running.requests import Request
from lockstep.running.worker import kill_group
from lockstep_spec import InputError, PeerLostError, WorkerError

T = TypeVar("T")
DEAD_PIPE = errno.EPIPE, errno.EINVAL  # the second is how Windows says it
OUTPUT_SHOWN_BYTES = 3000  # about a screen
COLOURS_AND_ERASURES = re.compile(r"\x1b\[[\d;]*[A-Za-z]|\x08")  # of progress bars
WATCH_SECONDS = 0.05  # too short a delay to notice


class TimedOutError(WorkerError):
    @classmethod
    def of(cls, who: str, seconds: float, output: str = "") -> "TimedOutError":
        return cls(
            f"{who} timed out: no step for {seconds:g} s. If it is only slow, raise --timeout."
            + output
        )


class Process:
    """A worker that is killed when it stays silent for `timeout` seconds of a request."""

    def __init__(
        self, name: str, python: str | None, timeout: float, environment: Mapping[str, str]
    ) -> None:
        self.name, self.timeout = name, timeout
        self.failure: WorkerError | None = None
        """Why the last request has no answer, or has none yet."""
        self.is_spent = False
        self._deadline = float("inf")
        self._timed_out = False
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in close)
        script = Path(__file__).with_name("bootstrap.py")
        try:
            self._process = subprocess.Popen(
                [python or sys.executable, "-P", "-u", str(script)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._output,
                env=os.environ | dict(environment),
                start_new_session=True,  # a group of its own, which can be killed whole
            )
        except OSError as error:
            self._output.close()
            raise InputError(f"Cannot start {python} for {name}: {error.strerror}.") from error
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Request[T], listen: Callable[[Any], None]) -> T:
        """Send a request and return its answer. Messages that come first go to `listen`."""
        self.failure = WorkerError(f"{self.name} hangs: the other workers gave up waiting for it.")
        try:
            answer = self._exchange(request, listen)
        except WorkerError as error:
            self.failure = error
            raise
        self.failure = None
        return answer

    def _exchange(self, request: Request[T], listen: Callable[[Any], None]) -> T:
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._deadline = time.monotonic() + self.timeout
            wire.send(self._process.stdin, request)
            while not isinstance(answer := wire.receive(self._process.stdout), wire.Answer):
                listen(answer)
                self._deadline = time.monotonic() + self.timeout
        except (EOFError, OSError, ValueError) as error:
            if getattr(error, "errno", None) not in (None, *DEAD_PIPE):
                raise
            raise self._fate() from None
        finally:
            self._deadline = float("inf")
        if answer.failure == "raised":
            raise WorkerError(f"{self.name} raised:\n{answer.value}{self._last_output()}")
        if answer.failure:
            kind = PeerLostError if answer.failure == "peer lost" else WorkerError
            raise kind(f"{self.name}: {answer.value}")
        return answer.value

    def kill(self) -> None:
        """Stop at once: an orderly exit would spend most of a second on the framework."""
        if not self._closed.is_set():
            self._closed.set()
            kill_group(self._process.pid)
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for stream in filter(None, (self._process.stdin, self._process.stdout, self._output)):
            with suppress(OSError):
                stream.close()

    def _watch(self) -> None:
        # A dead worker's children could hold its pipes open, so they are killed here too.
        while not self._closed.wait(WATCH_SECONDS):
            self._timed_out = time.monotonic() > self._deadline
            if self._timed_out or not self.alive:
                self.kill()

    def _fate(self) -> WorkerError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=1)  # let it report its own exit status
        self.kill()
        code, output = self._process.returncode, self._last_output()
        if self._timed_out:
            return TimedOutError.of(self.name, self.timeout, output)
        if code < 0:
            return WorkerError(f"{self.name} was killed by {signal.Signals(-code).name}.{output}")
        return WorkerError(f"{self.name} exited with status {code} before it had finished.{output}")

    def _last_output(self) -> str:
        size = self._output.seek(0, os.SEEK_END)
        self._output.seek(max(0, size - OUTPUT_SHOWN_BYTES))
        text = COLOURS_AND_ERASURES.sub("", self._output.read().decode(errors="replace")).strip()
        return f"\nIts last output:\n{text}" if text else ""
