"""Data-parallel training on torch.distributed: Gloo on the CPU, NCCL on GPUs.

Each process is given only its own rows. The group adds up sums, never means, so shards may be
unequal or empty. The group comes from the environment, as torchrun or the harness sets it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor, distributed

from impl_torch import model, training
from impl_torch.device import select_device
from lockstep_spec import Array, PeerLostError, Problem, Recipe, Rows, Steps, shards


def train(shard: Problem, recipe: Recipe) -> Steps:
    """Train on all processes' rows, taken in the order of their ranks."""
    n_rows = int(total(np.array([len(shard.labels)]), recipe)[0])
    return training.descend(bind(shard, recipe), n_rows, shard.start, recipe)


def bind(shard: Problem, recipe: Recipe) -> training.SumRows:
    """Like `training.bind`, for rows that are numbered across the whole group."""
    rank, size = join(recipe)
    own = shards.ranges(total(len(shard.labels) * np.eye(size)[rank], recipe))[rank]
    sum_own = training.bind(shard, recipe)

    def sum_rows(rows: Rows, weights: Tensor, bias: Tensor) -> model.Sums:
        packed = torch.hstack(sum_own(shards.owned(rows, own), weights, bias))
        with _waiting_for_peers():
            distributed.all_reduce(packed)
        return packed[0], packed[1:-1], packed[-1]

    return sum_rows


def total(values: Array, recipe: Recipe) -> Array:
    """The sum of an array over the group, in float64."""
    join(recipe)
    summed = torch.tensor(values, dtype=torch.float64, device=select_device(recipe))
    with _waiting_for_peers():
        distributed.all_reduce(summed)
    return summed.cpu().numpy()


def join(recipe: Recipe) -> tuple[int, int]:
    """Join the group, once. Returns this process's rank and the group's size."""
    if not distributed.is_initialized():
        on_gpu = select_device(recipe).type == "cuda"
        if on_gpu:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
        elif "OMP_NUM_THREADS" not in os.environ:  # the workers share this machine's cores
            torch.set_num_threads(max(1, torch.get_num_threads() // recipe.workers))
        with _waiting_for_peers():
            distributed.init_process_group(
                "nccl" if on_gpu else "gloo",
                init_method=os.environ.get("LOCKSTEP_RENDEZVOUS", "env://"),
                rank=int(os.environ["RANK"]),
                world_size=int(os.environ["WORLD_SIZE"]),
                timeout=timedelta(seconds=float(os.environ.get("LOCKSTEP_PEER_SECONDS", "600"))),
            )
    return distributed.get_rank(), distributed.get_world_size()


@contextmanager
def _waiting_for_peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLostError(
            f"lost contact with another worker: {str(error).splitlines()[0]}"
        ) from error
