"""The worker's side of the conversation: take a request, do it, answer. Needs only NumPy."""

import faulthandler
import os
import queue
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from lockstep.running import wire
from lockstep.running.requests import Request, Worker
from lockstep.running.wire import Answer
from lockstep_spec import LockstepError, PeerLostError

Inbox = queue.SimpleQueue[Request[object]]
ANSWERED: Any = object()
"""What a request returns when a child of the worker has sent the answer."""


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # From here on, the user's code can neither read the requests nor print into the answers.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()

    inbox: Inbox = queue.SimpleQueue()
    threading.Thread(target=listen, args=(requests, inbox), daemon=True).start()
    worker = Worker(partial(wire.send, answers))
    while request := inbox.get():
        try:
            answer = Answer(request.perform(worker))
        except BaseException as error:  # a port may call sys.exit
            answer = failure(error)
        if answer.value is not ANSWERED:
            worker.send(answer)


def failure(error: BaseException) -> Answer:
    if isinstance(error, LockstepError):
        return Answer(str(error), "peer lost" if isinstance(error, PeerLostError) else "refused")
    return Answer(own_traceback(error), "raised")


def listen(requests: IO[bytes], inbox: Inbox) -> None:
    """Pass requests on, and end this process and its children once the harness is gone."""
    with suppress(EOFError):
        while True:
            inbox.put(wire.receive(requests))
    kill_group(os.getpid())


def kill_group(leader: int) -> None:
    """Kill a worker and whatever it has started."""
    with suppress(OSError):  # already gone
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
        else:
            os.killpg(leader, signal.SIGKILL)


def own_traceback(error: BaseException) -> str:
    """The traceback without the harness's frames, so that it starts in the user's file."""
    report = traceback.TracebackException.from_exception(error)
    harness = (
        *(str(Path(__file__).parents[1] / part) for part in ("running", "recording")),
        "<frozen",
    )
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(harness)]
    return "".join(report.format()).rstrip()
