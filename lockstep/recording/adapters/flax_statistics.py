"""Flax's running statistics, which never pass through Optax."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from lockstep.recording.patching import Call, Depth, when_imported
from lockstep.recording.watch import Watch

STATISTICS = "batch_stats"


def watch_statistics(watch: Watch, note: Callable[[Any, bool], None], training: Depth) -> None:
    """`note` takes a tree of them, and whether it is from before the forward pass."""

    def apply(original: Call, module: Any, variables: Any, *more: Any, **named: Any) -> Any:
        result = original(module, variables, *more, **named)
        if training.inside and named.get("mutable") and STATISTICS in result[1]:
            note(variables.get(STATISTICS), True)
            note(result[1][STATISTICS], False)
        return result

    def optimize(
        is_start: bool, original: Call, optimizer: Any, /, model: Any, *more: Any, **named: Any
    ) -> Any:
        nnx = sys.modules["flax.nnx"]
        note(nnx.state(model, nnx.BatchStat), is_start)
        return original(optimizer, model, *more, **named)

    def in_linen() -> None:
        watch.wrap(sys.modules["flax.linen"].Module, "apply", apply)

    def in_nnx() -> None:
        watch.wrap(sys.modules["flax.nnx"].Optimizer, "__init__", partial(optimize, True))
        watch.wrap(sys.modules["flax.nnx"].Optimizer, "update", partial(optimize, False))

    watch.until_the_end(when_imported(["flax.linen"], in_linen))
    watch.until_the_end(when_imported(["flax.nnx"], in_nnx))
