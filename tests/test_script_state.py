"""State that is easy to lose sight of: it is judged, or it keeps the verdict from being a match."""

from functools import partial

import pytest

import lockstep

pytestmark = pytest.mark.slow


def train(*ways):
    import copy

    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.LazyLinear(4) if "lazy" in ways else nn.Linear(3, 4)
            self.head = nn.Linear(4, 1)
            keeps = torch.ones(4, 4).tril()
            self.register_buffer("mask", 1 - keeps if "other-mask" in ways else keeps)

        def forward(self, x):
            mask = 1 - self.mask if "other-mask" in ways else self.mask
            return self.head(self.body(x).tanh() @ mask)

    x, head = torch.randn(8, 3), nn.Linear(4, 1)  # that has a layer's name, and is never used
    model, rate = Network(), 0.5 if "faster-average" in ways else 0.1
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(1, 5):
        optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        optimizer.step()
        with torch.no_grad():
            model(x)
            if step == 2:
                average = copy.deepcopy(model.state_dict())
            for name, own in average.items() if step > 2 else ():
                own.lerp_(model.state_dict()[name], rate)
            if step == 4 and "shrinks-at-the-end" in ways:
                model.head.bias *= 0.99
    return head


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return lockstep.record(train, tmp_path_factory.mktemp("state"), steps=4).output


@pytest.mark.parametrize(
    ("way", "verdict", "said"),
    [
        ("lazy", "match", "average (a copy of the weights that is not recorded)"),
        ("other-mask", "match", "mask (a constant that the sides give other values)"),
        ("shrinks-at-the-end", "mismatch", "at step 4, in head.bias"),
        (
            "faster-average",
            "inconclusive",
            "average, a copy of the weights, does not: after step 3",
        ),
    ],
)
def test_pytorch(recorded, way, verdict, said):
    result = lockstep.diff(recorded, partial(train, way))
    assert (result.verdict, said in str(result)) == (verdict, True), result


@pytest.mark.parametrize(
    ("port", "said"),
    [
        ("in_keras.py fit average", "The port changes average/"),
        ("in_jax.py shrinks", "After step 1, the port changes its parameters outside"),
    ],
)
def test_other_frameworks(job_recording, job_scripts, port, said):
    result = lockstep.diff(job_recording, f"{job_scripts}/{port}")
    assert (result.verdict, said in result.message) == ("mismatch", True), result
