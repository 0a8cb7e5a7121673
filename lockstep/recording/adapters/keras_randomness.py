"""TensorFlow's randomness, and so Keras's: dropout keeps every element, and draws are noted."""

import inspect
import math
import zlib
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from lockstep.recording.adapters.keras import tally
from lockstep.recording.adapters.keras_tracing import is_in_a_custom_gradient
from lockstep.recording.adapters.keras_widening import SUSPENDED
from lockstep.recording.arithmetic.control import Control
from lockstep.recording.arithmetic.ledger import Count
from lockstep.recording.arithmetic.masks import Uniform, dropping_caller
from lockstep.recording.patching import Call

STATEFUL = "uniform", "normal", "truncated_normal", "categorical", "gamma", "poisson"
DRAWS = *STATEFUL, *(f"stateless_{name}" for name in STATEFUL), "stateless_binomial", "shuffle"


def install(control: Control) -> None:
    ledger = control.ledger
    latest_seed: list[Any] = [None]
    fixed_seeds: set[int] = set()

    def dropout(original: Call, *arguments: Any, **named: Any) -> Any:
        given = _by_name(original, arguments, named)
        inputs, rate = tf.convert_to_tensor(given["x"]), given["rate"]
        if ledger.draws_masks:
            return inputs * noted("dropout", original, given | {"x": tf.ones_like(inputs)})
        if (known := tf.get_static_value(rate)) is not None:
            mask, whole = _shape(given.get("noise_shape"), inputs), _shape(None, inputs)
            is_shared = mask.count(1) > whole.count(1) or len(mask) < len(whole)
            counting = None
            if not is_shared and _runs_once_in_a_pass():
                counting = partial(_count_each_run, control, inputs)
            ledger.note_mask("dropout", float(known), is_shared=is_shared, counting=counting)
        return inputs * tf.cast(1 / (1 - rate), inputs.dtype)

    def keras_dropout(original: Call, *arguments: Any, **named: Any) -> Any:
        """Given a number in place of a generator, it draws the same mask at every call."""
        if isinstance(seed := _by_name(original, arguments, named).get("seed"), int):
            fixed_seeds.add(seed)
        return original(*arguments, **named)

    def note_seeds() -> None:
        for seed in fixed_seeds:
            ledger.note_seed_of_masks(seed)

    def draw(name: str, original: Call, *arguments: Any, **named: Any) -> Any:
        given = _by_name(original, arguments, named)
        real = partial(noted, f"tf.random.{name}", original, given)
        if (
            name.endswith("uniform")
            and _is_from_0_to_1(given)
            and (caller := dropping_caller(ledger))
        ):
            zeros = tf.zeros(given["shape"], given.get("dtype", tf.float32))
            return Uniform(ledger, f"tf.random.{name}", caller, zeros, real)
        return real()

    def noted(name: str, original: Call, given: dict[str, Any]) -> Any:
        is_narrowed = control.conditions.widened and not name.endswith("shuffle")
        result = _as_written(original, given) if is_narrowed else original(**given)
        if not (note := ledger.listener(name)):
            return result
        size = int(np.prod([length or 1 for length in _shape(None, result)]))
        if _is_in_a_data_set():  # it runs ahead of the steps, so only its seeds can tell
            note(_digest(given.get("seed"), latest_seed[0]), size)
        elif not result.dtype.is_numeric:
            note(size, size)
        elif tf.executing_eagerly():
            note(np.float32(_weighted_sum(result)), size)
        else:
            (latest := tally()).assign(_weighted_sum(result))
            control.after_each_step(lambda: latest.numpy() and note(np.float32(latest), size))
        return result

    def shuffle(original: Call, *arguments: Any, **named: Any) -> Any:
        if note := ledger.listener("tf.data.Dataset.shuffle"):
            given = _by_name(original, arguments, named)
            note(_digest(given.get("seed"), given["buffer_size"]), 0)
        return original(*arguments, **named)

    def next_seed(original: Call, generator: Any, /, *arguments: Any, **named: Any) -> Any:
        latest_seed[0] = generator._initial_seed
        return original(generator, *arguments, **named)

    control.after_each_step(note_seeds)
    control.wrap(keras.random, "dropout", keras_dropout)
    control.wrap(tf.nn, "dropout", dropout)
    control.wrap(tf.nn.experimental, "stateless_dropout", dropout)
    control.wrap(tf.data.Dataset, "shuffle", shuffle)
    control.wrap(keras.random.SeedGenerator, "next", next_seed)
    for name in DRAWS:
        control.wrap(tf.random, name, partial(draw, name))


def _runs_once_in_a_pass() -> bool:
    """Not in a data set, which runs ahead, on several replicas, or under checkpointing."""
    is_recomputed = is_in_a_custom_gradient()
    return not (is_recomputed or _is_in_a_data_set() or tf.distribute.has_strategy())


def _count_each_run(control: Control, inputs: Any, count: Count) -> None:
    if tf.executing_eagerly():
        count(1, math.prod(inputs.shape))
        return

    def read() -> None:
        count(*map(int, totals.numpy()))
        totals.assign([0, 0])

    (totals := tally([2])).assign_add(tf.cast([1, tf.size(inputs)], tf.float64))
    control.after_each_step(read)


def _weighted_sum(values: Any) -> Any:
    """One number that tells draws apart, and two orders of the same values too."""
    flat = tf.reshape(tf.cast(values, tf.float64), [-1])
    return tf.reduce_sum(flat * tf.cast(tf.range(1, tf.size(flat) + 1), tf.float64))


def _by_name(function: Call, arguments: Any, named: Any) -> dict[str, Any]:
    return inspect.signature(function).bind(*arguments, **named).arguments


def _shape(given: Any, inputs: Any) -> list[int | None]:
    if given is None or tf.is_tensor(given):
        return list(inputs.shape) if inputs.shape.rank is not None else [None, None]
    return [length if isinstance(length, int) else None for length in given]


def _is_from_0_to_1(given: dict[str, Any]) -> bool:
    """Keras gives its bounds as casts of constants."""

    def value_of(bound: Any) -> Any:
        is_cast = tf.is_symbolic_tensor(bound) and bound.op.type == "Cast"
        return tf.get_static_value(bound.op.inputs[0] if is_cast else bound)

    upper = 1 if given.get("maxval") is None else given["maxval"]
    bounds = value_of(given.get("minval", 0)), value_of(upper)
    return tf.as_dtype(given.get("dtype", "float32")).is_floating and all(
        np.array_equal(own, expected) for own, expected in zip(bounds, (0, 1), strict=True)
    )


def _as_written(draw: Call, given: dict[str, Any]) -> Any:
    """The numbers that are drawn depend on the dtype, so they are widened only afterwards."""

    def narrower(name: str, value: Any) -> Any:
        if name == "dtype":
            return tf.float32 if value is not None and tf.as_dtype(value) == tf.float64 else value
        return tf.cast(value, tf.float32) if getattr(value, "dtype", None) == tf.float64 else value

    with SUSPENDED.entered():
        result = draw(**{name: narrower(name, value) for name, value in given.items()})
        return tf.cast(result, tf.float64) if result.dtype.is_floating else result


def _is_in_a_data_set() -> bool:
    return getattr(tf.compat.v1.get_default_graph(), "name", "").startswith("Dataset_")


def _digest(*seeds: Any) -> int:
    plain = [seed for seed in seeds if isinstance(seed, int)]
    return zlib.crc32(repr([tf.compat.v1.get_seed(0), plain]).encode())
