"""The three update rules, as PyTorch's own optimizers."""

from collections.abc import Callable
from functools import partial

import torch

from lockstep_spec import ADAM_BETAS, ADAM_EPSILON, MOMENTUM

sgd = partial(torch.optim.SGD)
momentum = partial(torch.optim.SGD, momentum=MOMENTUM)
adam = partial(torch.optim.Adam, betas=ADAM_BETAS, eps=ADAM_EPSILON)

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": sgd,
    "momentum": momentum,
    "adam": adam,
}
