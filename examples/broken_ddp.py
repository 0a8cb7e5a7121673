"""A DistributedDataParallel port with one mistake: it averages the means of unequal shards.

lockstep check examples/broken_ddp.py --workers 3 --case example
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import distributed, multiprocessing, nn


def work(rank, problem, recipe, rendezvous, steps):
    # A file and the loopback interface keep this run off the network.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=recipe.workers)
    x, y = torch.tensor(problem.features), torch.tensor(problem.labels)
    linear = nn.Linear(x.shape[1], 1, dtype=x.dtype)
    linear.weight.data[:] = torch.tensor(problem.start["weights"])
    linear.bias.data[:] = torch.tensor(problem.start["bias"])
    model = nn.parallel.DistributedDataParallel(linear)
    optimizer = torch.optim.SGD(model.parameters(), recipe.learning_rate)

    for rows in recipe.batches(len(y)):
        own = np.array_split(rows, recipe.workers)[rank]
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(x[own]).squeeze(1), y[own])
        loss.backward()
        optimizer.step()
        distributed.all_reduce(logged := loss.detach() / recipe.workers)
        if rank == 0:
            steps.put(
                (logged.item(), {"weights": linear.weight.tolist(), "bias": linear.bias.item()})
            )
    distributed.destroy_process_group()


def train(problem, recipe):
    context = multiprocessing.get_context("spawn")
    steps = context.Queue()
    with tempfile.TemporaryDirectory() as folder:
        arguments = problem, recipe, Path(folder, "rendezvous").as_uri(), steps
        workers = [
            context.Process(target=work, args=(rank, *arguments)) for rank in range(recipe.workers)
        ]
        for worker in workers:
            worker.start()
        for _ in recipe.batches(len(problem.labels)):
            yield steps.get()
        for worker in workers:
            worker.join()
