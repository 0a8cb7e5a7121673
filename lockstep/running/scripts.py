"""A script as the user names it, and the request that runs it once."""

import multiprocessing
import os
import re
import runpy
import shlex
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from lockstep.recording.plan import Plan
from lockstep.recording.recorder import Recorder
from lockstep.recording.scripts import surroundings
from lockstep.recording.scripts.follower import Follower
from lockstep.recording.scripts.overlay import Overlay
from lockstep.recording.values import Recording
from lockstep.running import devices, preloading
from lockstep.running.observations import peak_bytes, version_of, warnings_given
from lockstep.running.requests import Worker
from lockstep.running.targets import InMemory
from lockstep.running.wire import Answer, Spent
from lockstep.running.worker import ANSWERED, failure
from lockstep_spec import InputError

ANSWERED_STATUS = 86  # of a run that has sent its answer. A script would hardly exit with it.
INTERPRETER = re.compile(r"python[\d.]*(\.exe)?")
NOT_FOUND = re.compile(r"No such file|open|exist|CalledProcessError")
IN_QUOTES = 'A side is a script with its arguments, all in quotes: "train.py --lr 0.1".'
OUTPUT_BYTES = 1 << 16  # far more than the lines of the first steps
LAUNCHERS = "torchrun", "accelerate", "deepspeed"


@dataclass(frozen=True)
class Script:
    """A file, or with `is_module` what `python -m` takes, and its arguments."""

    name: str
    arguments: list[str]
    is_module: bool = False

    @classmethod
    def of(cls, line: str) -> "Script":
        try:
            words = [line] if os.path.isfile(line) else shlex.split(line, posix=os.name == "posix")  # noqa: PTH113 (a line may be too long for a path)
        except ValueError as error:
            raise InputError(
                f"Cannot split {line!r} into a script and its arguments: {error}."
            ) from None
        match words[1:] if words and INTERPRETER.fullmatch(words[0]) else words:
            case ["-m", module, *arguments]:
                return cls(module, arguments, is_module=True)
            case [first, *arguments] if Path(first).expanduser().suffix == ".ipynb":
                raise InputError(f"{first} is a notebook. Export it as a script first.")
            case [first, *_] if INTERPRETER.fullmatch(Path(first).name):
                raise InputError(
                    f"Leave {first} out of the script's line, and give it with --python."
                )
            case [first, *arguments] if Path(first).expanduser().is_file():
                return cls(str(Path(first).expanduser()), arguments)
            case [first, *_] if first in LAUNCHERS:
                raise InputError(
                    f"Lockstep starts no {first}. Record the run under your own launcher, as in "
                    "`torchrun --nproc-per-node 2 -m lockstep record train.py -o DIR`, and give "
                    "DIR."
                )
            case [first, *_] if not first.startswith("-"):
                raise InputError(f"Cannot read {first}: no such script or recording.")
        raise InputError(IN_QUOTES)

    @property
    def folder(self) -> Path:
        """Where Python would look first for the script's imports."""
        return Path.cwd() if self.is_module else Path(self.name).resolve().parent

    def begins_like(self, other: "Script") -> bool:
        """Whether both import one framework first, with the same libraries and settings."""
        own, others = (preloading.opening(s.name, s.is_module, s.folder) for s in (self, other))
        words = set(re.findall(r"\w+", " ".join(own)))
        return own == others and not words.isdisjoint(surroundings.FRAMEWORKS)

    def run(self) -> None:
        sys.argv = [self.name, *self.arguments]
        sys.path.insert(0, str(self.folder))
        if self.is_module:
            runpy.run_module(self.name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(self.name).absolute()), run_name="__main__")


@dataclass(frozen=True)
class Preload:
    """Import a script's libraries ahead of its first run."""

    script: Script | InMemory

    def perform(self, worker: Worker) -> None:
        devices.prepare_for_users_code()
        surroundings.prepare()
        if isinstance(self.script, Script):
            preloading.preload(self.script.name, self.script.is_module, self.script.folder)


@dataclass(frozen=True)
class RunScript:
    """Stream a script's steps. Each run has its own process, which ends with its last step."""

    script: Script | InMemory
    plan: Plan
    device: str
    overlay: str
    temporary: str
    ours: list[str]
    """The folders that the plan writes to."""
    is_shared: bool
    """Whether the other side's runs are forks of this worker too."""

    def perform(self, worker: Worker) -> Recording:
        Preload(self.script).perform(worker)
        preloading.preload_frameworks(self._notes, self.is_shared)
        worker.send(None)  # the imports do not count against the first step's time
        os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))  # an error shows this run's output alone
        if not preloading.can_fork():
            worker.send(Spent())
            self._run(worker)
        if (child := os.fork()) == 0:
            self._run(worker)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == ANSWERED_STATUS:
            return ANSWERED
        if status < 0:  # the harness reports a worker's end, with its last output
            with suppress(OSError):  # SIGKILL has no handler to take away
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        os._exit(status)

    @property
    def _notes(self) -> Path:
        return Path(self.temporary).with_name("imported")

    def _run(self, worker: Worker) -> NoReturn:
        """The process exits where the script stands, so no handler of the script can go on."""
        recorder = Recorder(self.plan, worker.send)

        def end(outcome: Recording | BaseException) -> NoReturn:
            try:
                if isinstance(outcome, BaseException):
                    raise outcome
                answer = Answer(self._completed(outcome, follower, given))
            except BaseException as error:
                recorder.finish()  # the steps before an exception are evidence too
                answer = failure(error)
            with suppress(OSError):
                preloading.note_numerics(self._notes)
            for child in multiprocessing.active_children():
                child.kill()
            worker.send(answer)
            os._exit(ANSWERED_STATUS)

        try:
            follower = Follower(recorder, end)
            overlay = surroundings.enter(
                Path(self.overlay), Path(self.temporary), map(Path, self.ours)
            )
            preloading.note_frameworks(self._notes)
            with warnings_given() as given, follower.following():
                self._execute(overlay)
                follower.script_ended()
        except BaseException as error:
            with suppress(Exception):
                follower.watch.end_step()  # its last update may be all that was asked for
            end(error)

    def _execute(self, overlay: Overlay) -> None:
        try:
            if isinstance(self.script, Script):
                self.script.run()
            else:
                sys.argv = sys.argv[:1]
                self.script.load()()
        except SystemExit as stop:
            if stop.code:
                raise
        except Exception as error:
            with overlay.busy():
                private = overlay.private_folders()
            if private and NOT_FOUND.search(f"{type(error).__name__} {error}"):
                error.add_note(
                    f"Under Lockstep, {private[-1]} exists only for Python's own file functions. "
                    "If another program or compiled code must use it, make it before you run this."
                )
            raise

    def _completed(self, seen: Recording, follower: Follower, warnings: list[str]) -> Recording:
        remedy = "A script chooses its own device: give it the argument that does so."
        return replace(
            seen,
            device=devices.confirmed_device(self.device, seen.device, remedy, self.plan),
            version=version_of(follower.watch.framework or "numpy"),
            warnings=warnings,
            output=_output_so_far(),
            peak_bytes=peak_bytes(),
        )


def _output_so_far() -> str:
    """Both of a worker's streams go to one file."""
    os.lseek(2, 0, os.SEEK_SET)
    output = os.read(2, OUTPUT_BYTES)
    os.lseek(2, 0, os.SEEK_END)
    return output.decode(errors="replace")
