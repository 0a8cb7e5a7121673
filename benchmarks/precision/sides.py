"""The two sides of a comparison. Each framework is imported only when a side needs it."""

from collections.abc import Mapping

import numpy as np

from benchmarks.precision.jobs import Job, in_torch, logic_faults, precision_faults, variants
from benchmarks.precision.layouts import reference_name, to_reference
from lockstep_spec import Problem, Recipe, Steps


def reference(problem: Problem, recipe: Recipe, job: Job) -> Steps:
    from benchmarks.precision.torch_loop import train

    yield from train(problem, recipe, job)


def port(
    problem: Problem, recipe: Recipe, job: Job, variant: str, fault: str | None = None
) -> Steps:
    if variant not in variants(job):
        raise ValueError(f"This job's variants are {variants(job)}, not {variant!r}.")
    if fault not in (None, *logic_faults(job, variant), *precision_faults(job, variant)):
        raise ValueError(f"The fault {fault!r} does not apply to this job's {variant} port.")
    if variant == "keras":
        from benchmarks.precision import keras_port

        yield from keras_port.train(problem, recipe, job, fault)
    elif variant == "jax":
        from benchmarks.precision import jax_port

        yield from jax_port.train(problem, recipe, job, fault)
    else:
        from benchmarks.precision import torch_loop

        yield from torch_loop.train(problem, recipe, job, variant, fault)


def as_reference(job: Job, variant: str | None, tensors: Mapping) -> dict[str, np.ndarray]:
    """Float64 copies in the reference's names and layouts. Its own variant is None."""
    if in_torch(variant):
        return {
            name: value.detach().double().cpu().numpy().copy() for name, value in tensors.items()
        }
    if variant == "keras":
        arrays = {path: variable.numpy() for path, variable in tensors.items()}
    else:
        from flax.traverse_util import flatten_dict

        arrays = {"/".join(path[1:]): value for path, value in flatten_dict(tensors).items()}
    return {
        reference_name(path): to_reference(path, np.asarray(value).astype(np.float64))
        for path, value in arrays.items()
    }
