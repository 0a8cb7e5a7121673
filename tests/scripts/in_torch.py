"""The job in PyTorch. Each argument names one way to write it, or one fault."""

import copy
from pathlib import Path

import torch
from job import BATCHES, HIDDEN, MOMENTUM, OUT, RATE, WAYS
from torch import nn

DTYPE = torch.bfloat16 if "bfloat16" in WAYS else torch.float32


class Tanh(nn.Module):
    def forward(self, x):
        is_wrong = "fault-if-compiled" in WAYS and torch.compiler.is_compiling()
        x = (x * 1.01 if is_wrong else x).tanh()
        return nn.functional.dropout(x, 0.2, self.training) if "dropout" in WAYS else x


def build():
    model = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), Tanh(), nn.Linear(8, 1))
    for layer, weights in (model[0], HIDDEN), (model[3], OUT):
        layer.weight.data, layer.bias.data = torch.tensor(weights.T), torch.zeros(weights.shape[1])
    model.to(DTYPE)
    groups = [model[0], model[1:]] if "two-optimizers" in WAYS else [model]
    return model, [torch.optim.SGD(own.parameters(), RATE, MOMENTUM) for own in groups]


model, optimizers = build()
scaler = torch.amp.GradScaler("cpu", enabled="scaler" in WAYS)
average = copy.deepcopy(model) if "average" in WAYS else None
rank, workers = 0, 1
if "ddp" in WAYS:
    torch.distributed.init_process_group("gloo")
    rank, workers = torch.distributed.get_rank(), torch.distributed.get_world_size()
    model = nn.parallel.DistributedDataParallel(model)
if "compiled" in WAYS:
    model = torch.compile(model, backend="inductor" if "inductor" in WAYS else "aot_eager")


def go_back(x, y, parts):
    with torch.autocast("cpu", enabled="autocast" in WAYS):
        loss = nn.functional.mse_loss(model(x.to(DTYPE)).float(), y)
    scaler.scale(loss if "divides-gradients" in WAYS else loss / parts).backward()


if "compiled-step" in WAYS:
    go_back = torch.compile(go_back, backend="aot_eager")


def take_step(x, y):
    parts = 4 if "accumulates" in WAYS else 1
    for micro_batch in zip(x.chunk(parts), y.chunk(parts), strict=True):
        go_back(*micro_batch, parts)
    for parameter in model.parameters() if "divides-gradients" in WAYS else ():
        parameter.grad /= parts
    for optimizer in optimizers:
        scaler.step(optimizer)
        optimizer.zero_grad()
    scaler.update()


for step, batch in enumerate(BATCHES[: 4 if "ends-early" in WAYS else None], start=1):
    if "late-fault" in WAYS and step == 5:
        list(model.parameters())[-1].register_hook(lambda gradient: gradient * 1.01)
    take_step(*(torch.tensor(own[rank::workers]) for own in batch))
    with torch.no_grad():
        for own, current in (
            zip(average.parameters(), model.parameters(), strict=True) if average else ()
        ):
            own.lerp_(current, 0.2 if "faster-average" in WAYS and step == 6 else 0.1)
        model(torch.tensor(batch[0], dtype=DTYPE))
    if "resumes" in WAYS and step == 3:
        with Path("checkpoint.new").open("wb") as file:
            torch.save([model.state_dict(), optimizers[0].state_dict(), average], file)
        Path("checkpoint.new").replace("checkpoint")
        model, optimizers = build()
        weights, state, average = torch.load("checkpoint", weights_only=False)
        model.load_state_dict(weights)
        if "loses-state" not in WAYS:
            optimizers[0].load_state_dict(state)
    if "ddp" in WAYS and step == 3:  # the first worker saves, and all load
        if rank == 0:
            torch.save(model.state_dict(), "checkpoint")
        torch.distributed.barrier()
        model.load_state_dict(torch.load("checkpoint"))

if "restores-best" in WAYS:
    model.load_state_dict(build()[0].state_dict())
