"""Randomness other than dropout is really drawn, and named where the two sides differ."""

from functools import partial

import numpy as np
import pytest

from tests.small_model import in_jax, in_keras, in_torch, set_up

pytestmark = pytest.mark.slow


def test_numbers_that_only_look_like_a_mask_are_really_drawn(checked):
    def shuffled(hidden):
        import torch

        ids_keep = torch.rand(hidden.shape).argsort(1)
        more_to_keep = torch.argsort(torch.rand(hidden.shape), dim=1)
        return hidden.gather(1, ids_keep).gather(1, more_to_keep)

    train = partial(in_torch, layer=shuffled)
    result = checked(train, train, *set_up())
    assert (result.verdict, result.gates["logic"].outcome) == ("match", "passed"), str(result)


def noise_from_torch(hidden):
    import torch

    return hidden + 0.1 * torch.randn_like(hidden)


def noise_from_keras(hidden):
    import tensorflow as tf

    return hidden + 0.1 * tf.random.normal(tf.shape(hidden))


def noise_from_jax(hidden):
    import jax

    return hidden + 0.1 * jax.random.normal(jax.random.key(0), hidden.shape)


noisy = partial(in_torch, layer=noise_from_torch)


@pytest.mark.parametrize(
    ("port", "call"),
    [
        (partial(noisy, parts=2), "torch.randn_like at test_randomness.py:"),
        (partial(in_keras, layer=noise_from_keras), "tf.random.normal"),
        (partial(in_jax, layer=noise_from_jax), "jax.random.normal at test_randomness.py:"),
    ],
    ids=["torch", "keras", "jax"],
)
def test_other_draws_are_named_and_equal_ones_match(checked, port, call):
    apart = checked(port, noisy, *set_up())
    assert (apart.verdict, f"the port draws from {call}" in apart.message) == ("inconclusive", True)
    same = checked(port, port, *set_up())
    assert (same.verdict, same.gates["logic"].outcome) == ("match", "passed"), same


def test_noise_on_one_side_is_a_mismatch_and_equal_noise_hides_no_fault(checked):
    alone = checked(noisy, in_torch, *set_up())
    assert (alone.verdict, "Only the port draws from" in alone.message) == ("mismatch", True)
    assert checked(partial(noisy, faster=1.001), noisy, *set_up()).causes == ["learning-rate"]


def test_a_reference_that_is_not_seeded_names_its_call(checked):
    def unseeded(hidden):
        import torch

        return hidden + torch.tensor(np.random.default_rng().normal(size=hidden.shape)).float()

    train = partial(in_torch, layer=unseeded)
    result = checked(train, train, *set_up())
    assert result.verdict == "inconclusive"
    assert "numpy.random.Generator.normal at test_randomness.py:" in result.message
