"""Pairings are proposed from two surveys alone: by value, by layout and by name."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lockstep.checking.measured.pairing.proposals import proposals
from lockstep.recording.formats import BFLOAT16, FLOAT32
from lockstep.recording.values import Opening, Quantity, Recording, Use


def survey(tensors, framework):
    """The tensors are used in the order in which they are given."""
    uses = {k: Use(*k.rpartition("/")[::2], order) for order, k in enumerate(tensors)}
    names = sorted(tensors)
    quantities = [Quantity(name, list(tensors[name].shape), format=FLOAT32) for name in names]
    head = [[tensors[name] for name in names]]
    return Recording(
        quantities, np.zeros((1, 1)), True, head=head, opening=Opening(tensors, {}, uses, framework)
    )


def in_torch(draw):
    shapes = {"tokens/embedding": (9, 6), "conv/weight": (4, 6, 3, 3), "conv/bias": (4,)}
    shapes |= {"flat/weight": (6, 4 * 5), "flat/bias": (6,)}
    for block in "12":
        shapes |= {f"norm{block}/weight": (6,), f"norm{block}/bias": (6,)}
        shapes |= {f"all{block}/in_proj_weight": (18, 6), f"all{block}/in_proj_bias": (18,)}
        shapes |= {f"out{block}/weight": (6, 6), f"out{block}/bias": (6,)}
    return {name: np.float32(draw(name, shape)) for name, shape in shapes.items()}


def to_flax(torch):
    flax = {
        "E/embedding": torch["tokens/embedding"],
        "C/kernel": torch["conv/weight"].transpose(2, 3, 1, 0),
        "C/bias": torch["conv/bias"],
        "F/kernel": torch["flat/weight"].reshape(6, 4, 5).T.reshape(20, 6),
        "F/bias": torch["flat/bias"],
    }
    for block in "12":
        flax |= {
            f"N{block}/scale": torch[f"norm{block}/weight"],
            f"N{block}/bias": torch[f"norm{block}/bias"],
        }
        fused = (np.split(torch[f"all{block}/in_proj_{role}"], 3) for role in ("weight", "bias"))
        for name, weight, bias in zip(("query", "key", "value"), *fused, strict=True):
            flax[f"A{block}/{name}/kernel"] = weight.T.reshape(6, 2, 3)
            flax[f"A{block}/{name}/bias"] = bias.reshape(2, 3)
        flax[f"A{block}/out/kernel"] = torch[f"out{block}/weight"].T.reshape(2, 3, 6)
        flax[f"A{block}/out/bias"] = torch[f"out{block}/bias"]
    return flax


@given(
    seed=st.integers(0, 10**6),
    same_start=st.booleans(),
    coarse=st.booleans(),
    backwards=st.booleans(),
)
def test_every_element_finds_its_own(seed, same_start, coarse, backwards):
    """Weights that came from bfloat16 repeat their values, and vectors start at zeros or ones."""
    random = np.random.default_rng(seed)

    def start(name, shape):
        values = random.normal(size=shape) if shape[1:] else np.full(shape, float("weight" in name))
        return BFLOAT16.round(values) if coarse else values

    torch, later = in_torch(start), in_torch(lambda name, shape: random.normal(size=shape))
    sides = [
        (survey(torch, "torch"), later),
        (survey(to_flax(torch if same_start else in_torch(start)), "jax"), to_flax(later)),
    ]
    (reference, expected), (port, values) = sides[::-1] if backwards else sides
    proposal = next(proposals(reference, port))
    assert (proposal.alone, bool(proposal.starts_apart)) == (([], []), not same_start)
    np.testing.assert_equal(proposal.pairing.as_reference(values), expected)
    np.testing.assert_equal(proposal.pairing.reversed().as_reference(expected), values)


def test_a_grus_biases_are_paired_where_keras_stacks_them_and_reorders_their_gates():
    def to_keras(torch):
        gates = np.reshape(list(torch.values()), (2, 3, 4))[:, [1, 0, 2]]
        return {"cell/bias": gates.reshape(2, 12)}

    start, later = (
        dict(zip(["gru/bias_ih_l0", "gru/bias_hh_l0"], values, strict=True))
        for values in np.random.default_rng(0).normal(size=(2, 2, 12)).astype("f")
    )
    proposal = next(proposals(survey(start, "torch"), survey(to_keras(start), "keras")))
    np.testing.assert_equal(proposal.pairing.as_reference(to_keras(later)), later)


def test_a_projection_that_is_fused_head_by_head_is_paired_by_value():
    random = np.random.default_rng(0)
    apart = {f"{name}/weight": random.normal(size=(6, 6)).astype("f") for name in "qkv"}
    by_head = np.stack([own.reshape(2, 3, 6) for own in apart.values()], axis=1).reshape(18, 6)
    apart |= {f"{name}/bias": np.zeros(6, "f") for name in "qkv"}
    fused = {"all/weight": by_head, "all/bias": np.zeros(18, "f")}
    proposal = next(proposals(survey(apart, "torch"), survey(fused, "torch")))
    assert (proposal.guessed, proposal.starts_apart) == ({}, [])
    assert proposal.pairing.as_reference({"all/bias": np.arange(18)})["k/bias"].tolist() == [
        3,
        4,
        5,
        12,
        13,
        14,
    ]


def test_a_wrapped_model_with_another_seed_is_paired_by_name():
    random = np.random.default_rng(0)
    own, other = (in_torch(lambda name, shape: random.normal(size=shape)) for _ in range(2))
    wrapped = {f"model.{name}": values for name, values in reversed(other.items())}
    proposal = next(proposals(survey(own, "torch"), survey(wrapped, "torch")))
    assert proposal.pairing.sources == {name: [f"model.{name}"] for name in own}
    assert not proposal.guessed
