"""Faults that show inside a stock layer, though the line to change is another.

A line that a fault should be placed on ends in a comment with that fault's name.
"""

from functools import partial
from pathlib import Path

import pytest

import lockstep

pytestmark = pytest.mark.slow


def in_torch(fault=None):
    import torch
    from torch import nn

    encoder = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
    first, head = nn.Linear(4, 4), nn.Linear(4, 12)
    model = nn.ModuleList([first, encoder, head])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.randn(2, 6, 5, 4):
        padding = None if fault == "no-mask" else torch.arange(5) > torch.arange(6)[:, None]
        with torch.autocast("cpu", enabled=fault == "autocast"):
            x = first(x)  # autocast
        with torch.set_grad_enabled(fault != "no-grad"):
            x = encoder(x.float(), src_key_padding_mask=padding)  # no-mask, no-grad
        keep, new, show = head(x).chunk(3, -1)
        if fault == "gates":
            new, keep, show = head(x).chunk(3, -1)  # gates
        optimizer.zero_grad()
        (keep.sigmoid() * new.tanh() + show).square().mean().backward()
        optimizer.step()


def in_keras(fault=None):
    import keras
    import numpy as np

    embedding = keras.layers.Embedding(9, 4, trainable=fault != "frozen")  # frozen
    model = keras.Sequential([keras.Input((3,)), embedding, keras.layers.LSTM(2)])
    model.compile("sgd", "mse")
    tokens = np.random.default_rng(0).integers(9, size=(12, 3))
    model.fit(tokens, tokens[:, :2] / 9, batch_size=6, shuffle=False)


@pytest.mark.parametrize(
    ("train", "fault"),
    [
        *((in_torch, fault) for fault in ("no-mask", "no-grad", "autocast", "gates")),
        (in_keras, "frozen"),
    ],
)
def test_the_line_to_change_is_named(train, fault):
    result = lockstep.diff(train, partial(train, fault))
    line = Path(__file__).read_text().splitlines()[result.location.port.line - 1]
    assert fault in line.partition("#")[2], str(result)
