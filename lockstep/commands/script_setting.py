"""What `diff` and `record` share: their options, and how a user names a script."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from lockstep.checking.measured.reference import MOST_STEPS
from lockstep.options import COMPILE_SECONDS, TIMEOUT_SECONDS, Options, refuse
from lockstep.running.scripts import Script
from lockstep.running.targets import InMemory, describe_function
from lockstep_spec import InputError
from lockstep_spec.recipe import require_whole

DEFAULT_STEPS = 10


def script_options(keywords: Mapping[str, Any]) -> Options:
    options = Options.of(keywords)
    others = {k: v for k, v in options.given().items() if k not in options.running.given()}
    refuse(others, "to a script, which takes its own arguments in its own string")
    require_whole("--steps", options.running.steps or DEFAULT_STEPS, 1, MOST_STEPS)
    return options


def time_limit(options: Options) -> float:
    """A script may load its data and compile before its first step."""
    given = options.running.timeout is not None
    return options.time_limit() if given else TIMEOUT_SECONDS + COMPILE_SECONDS


def runnable(source: object) -> Script | InMemory:
    if inspect.isgeneratorfunction(source):
        raise InputError(f"{source.__name__} is a generator. Judge it with lockstep.check.")
    if callable(source):
        return describe_function(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A side is a script's line, a path or a function, not {source!r:.80}.")
    return Script.of(os.fspath(source))


def launcher_rank() -> int | None:
    """This process's place among those that torchrun has started, if it is one of them."""
    return int(os.environ.get("RANK", 0)) if "TORCHELASTIC_RUN_ID" in os.environ else None
