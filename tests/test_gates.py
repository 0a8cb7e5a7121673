"""The two gates: logic in float64, and precision as written."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import lockstep
from lockstep.checking.measured.narrowing import Narrowing, judged_format
from lockstep.checking.measured.reference import Reference
from lockstep.recording.formats import FLOAT32, TF32
from lockstep.recording.values import Quantity, Recording
from tests.small_model import WIDTH, in_jax, in_keras, in_torch, set_up

pytestmark = pytest.mark.slow

in_each_framework = pytest.mark.parametrize(
    "train", [partial(in_torch, parts=2), in_keras, in_jax], ids=["torch", "keras", "jax"]
)
autocast = partial(in_torch, narrow="bfloat16")


def outcomes(result):
    return result.verdict, result.gates["logic"].outcome, result.gates["precision"].outcome


@in_each_framework
def test_bfloat16_and_dropout_hide_no_fault_of_logic(checked, train):
    reference, port = (partial(own, narrow="bfloat16", dropout=0.2) for own in (in_torch, train))
    right = checked(port, reference, *set_up())
    assert outcomes(right) == ("match", "passed", "passed"), right
    assert (right.judged_as, right.power_from_start < 5e-5) == ("bfloat16", True)
    assert 0 < right.gates["precision"].gradient_power < 0.2
    wrong = checked(partial(port, faster=1.0001), reference, *set_up())
    assert (outcomes(wrong)[:2], wrong.causes) == (("mismatch", "failed"), ["learning-rate"])


@in_each_framework
def test_a_narrower_port_must_be_meant_so(checked, train):
    port = partial(train, narrow="bfloat16")
    unasked = checked(port, in_torch, *set_up())
    assert (outcomes(unasked), unasked.causes) == (
        ("mismatch", "passed", "failed"),
        ["lower-precision"],
    )
    assert "give --dtype bfloat16" in str(unasked)
    assert "logic: Agrees" in str(unasked)
    asked = checked(port, in_torch, *set_up(), "bfloat16")
    assert (asked.verdict, asked.judged_as) == ("match", "bfloat16"), asked


def test_the_option_allows_its_own_format_and_no_fault(checked):
    assert checked(autocast, in_torch, *set_up(), "float16").causes == ["lower-precision"]
    faulty = partial(autocast, faster=1.001)
    assert checked(faulty, in_torch, *set_up(), "bfloat16").causes == ["learning-rate"]
    assert checked(faulty, in_torch, *set_up()).causes == ["learning-rate", "lower-precision"]


@in_each_framework
def test_updates_that_a_loss_scale_cancels_decide_nothing(checked, train):
    reference = partial(in_torch, narrow="float16", loss_scale=2.0**10)
    result = checked(partial(train, narrow="float16", loss_scale=2.0**24), reference, *set_up())
    assert outcomes(result) == ("match", "passed", "passed"), str(result)


def wrong_slope_if_narrow(hidden):
    import torch

    return hidden + (hidden.dtype != torch.float64) * (hidden - hidden.detach()) * hidden.detach()


def narrow_sum(hidden):
    """Nothing in exact arithmetic."""
    return (hidden.bfloat16() + 64) - 64


def overflowing(hidden):
    return (hidden.half() * 1e3 * 1e3).float() / 1e6


@pytest.mark.parametrize(
    ("reference", "fault"),
    [
        (autocast, {"layer": wrong_slope_if_narrow}),
        (autocast, {"layer": narrow_sum}),
        (autocast, {"weights": "bfloat16"}),
        (partial(in_torch, narrow="float16", loss_scale=2.0**10), {"layer": overflowing}),
        (partial(in_torch, narrow="float16", loss_scale=2.0**10), {"loss_scale": 2.0**-18}),
        (partial(in_torch, weights="bfloat16", adam={}), {"layer": wrong_slope_if_narrow}),
    ],
    ids=["kernel", "sum", "weights", "overflow", "underflow", "kernel-under-adam"],
)
def test_a_fault_of_precision_fails_the_second_gate_alone(checked, reference, fault):
    result = checked(partial(reference, **fault), reference, *set_up())
    assert outcomes(result) == ("mismatch", "passed", "failed"), str(result)
    assert (result.first_divergence.step, "precision: Fails" in str(result)) == (1, True)


def test_narrow_weights_may_round_their_updates_but_not_lose_them(checked):
    reference = partial(in_torch, adam={})
    port = partial(reference, weights="bfloat16")
    assert checked(port, reference, *set_up(rate=0.03), "bfloat16").verdict == "match"
    lost = checked(port, reference, *set_up(rate=1e-4), "bfloat16")
    assert (outcomes(lost), lost.causes) == (("mismatch", "passed", "failed"), ["lower-precision"])
    assert "--dtype" not in lost.diagnoses[0].fix


def test_a_reference_that_is_less_accurate_is_no_fault(checked):
    assert checked(in_torch, partial(in_torch, weights="bfloat16"), *set_up()).verdict == "match"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ({"adam": {"eps": 1e-8}}, {"adam": {"eps": 2e-8}}),
        ({"adam": {"weight_decay": 1e-3}}, {"adam": {"weight_decay": 0}}),
        ({"norm_epsilon": 1e-6}, {"norm_epsilon": 2e-6}),
    ],
    ids=["adam-epsilon", "decay", "norm-epsilon"],
)
def test_a_fault_below_float32s_rounding_is_caught(checked, right, wrong):
    result = checked(partial(in_torch, **wrong), partial(in_torch, **right), *set_up(rate=1e-4))
    assert (outcomes(result)[:2], result.first_divergence.step) == (("mismatch", "failed"), 1)


def test_another_epsilon_is_caught_where_the_input_does_not_shrink_with_the_parameters(checked):
    def normalised(hidden, epsilon):
        import torch

        offsets = 2.0 * (torch.arange(WIDTH) % 3)
        return torch.nn.functional.layer_norm(hidden + offsets, [WIDTH], eps=epsilon)

    reference, port = (
        partial(in_torch, layer=partial(normalised, epsilon=e)) for e in (1e-6, 2e-6)
    )
    result = checked(port, reference, *set_up(rate=1e-4))
    assert (outcomes(result)[:2], result.first_divergence.step) == (("mismatch", "failed"), 1)
    assert "an epsilon of 2e-06, for the reference's 1e-06" in result.message


def positions_from_torch(hidden):
    import torch

    return hidden + torch.sin(torch.arange(WIDTH) / 7 * 300)


def positions_from_numpy(hidden):
    import torch

    return hidden + torch.tensor(np.sin(np.arange(WIDTH, dtype="float32") / 7 * 300))


def positions_after_a_cast(hidden):
    import torch

    return hidden + torch.tensor(np.sin(np.arange(WIDTH).astype("float32") / 7 * 300))


def rounded_factor(hidden):
    return hidden * float(np.float32(0.7))


def by_dtype(hidden):
    import torch

    return hidden * (0.7 if hidden.dtype != torch.float64 else 0.8)


def reads_bits(hidden):
    import torch

    return hidden * 0.7 + 0 * hidden.detach().view(torch.int32)


def without_float64(hidden):
    import torch

    def kernel(values):
        if torch.overrides.has_torch_function([values]):
            return torch.overrides.handle_torch_function(kernel, [values], values)
        if values.dtype == torch.float64:
            raise RuntimeError("\"kernel\" not implemented for 'Double'")
        return values * 0.7

    return kernel(hidden)


@pytest.mark.parametrize(
    ("true", "own", "reason"),
    [
        (positions_from_torch, positions_after_a_cast, "widening changed one side"),
        (lambda hidden: hidden * 0.7, rounded_factor, ""),
        (lambda hidden: hidden * 0.7, without_float64, ""),
        (lambda hidden: hidden * 0.7, by_dtype, "widening changed one side"),
        (lambda hidden: hidden * 0.7, reads_bits, "reads the bits of its floats"),
        (by_dtype, lambda hidden: hidden * 0.7, "another first loss"),
    ],
    ids=["table", "constant", "kernel", "branch", "bits", "references-branch"],
)
def test_widening_raises_no_false_alarm_and_hides_no_fault(checked, true, own, reason):
    reference, port = (partial(in_torch, layer=layer, adam={}) for layer in (true, own))
    result = checked(port, reference, *set_up())
    assert result.verdict == "match", str(result)
    assert (result.gates["logic"].outcome == "not run") == bool(reason), str(result)
    assert reason in result.gates["logic"].reason
    assert checked(partial(port, faster=1.01), reference, *set_up()).verdict == "mismatch"


def test_a_table_from_numpy_raises_no_alarm_in_bfloat16(checked):
    reference = partial(autocast, layer=positions_from_torch, adam={})
    result = checked(partial(reference, layer=positions_from_numpy), reference, *set_up())
    assert result.verdict == "match", str(result)
    after_a_cast = checked(partial(reference, layer=positions_after_a_cast), reference, *set_up())
    assert after_a_cast.verdict == "inconclusive", str(after_a_cast)
    assert "test_gates.py:" in after_a_cast.message


def test_a_decay_that_was_rounded_to_float32_raises_no_alarm(checked):
    def decayed(factor, tensors):
        for tensor in tensors.values():
            tensor.data *= factor

    exact = 1 - 1e-6 - 2.5e-8
    reference, port = (
        partial(in_torch, after_step=partial(decayed, factor))
        for factor in (exact, float(np.float32(exact)))
    )
    assert checked(port, reference, *set_up(rate=1e-3)).verdict == "match"


def growing_gain(problem, recipe, slips_from=None):
    """Each update lies nearly along the gain, and a slip is below the gain's last bit."""
    import torch

    gain = torch.tensor(problem.start["gain"], requires_grad=True)
    optimizer = torch.optim.SGD([gain], 1e-4)
    for step in range(1, 7):
        if step == slips_from:
            optimizer.param_groups[0]["lr"] *= 1 + 2e-4
        optimizer.zero_grad()
        (loss := -(gain + 0.1 * gain.sin()).sum()).backward()
        optimizer.step()
        yield loss, {"gain": gain}


@pytest.mark.parametrize("step", [1, 6])
def test_a_slightly_other_rate_is_not_taken_for_a_rounded_decay(checked, step):
    start = {"gain": np.linspace(0.9, 1.1, 16, dtype="float32")}
    job = lockstep.Problem(np.zeros((1, 1)), np.zeros(1), start), lockstep.Recipe(dtype="float32")
    result = checked(partial(growing_gain, slips_from=step), growing_gain, *job)
    assert (result.verdict, result.agree_through_step) == ("mismatch", step - 1), str(result)


def test_narrow_code_that_cannot_be_widened_gets_no_match_without_power(checked):
    def stubborn(problem, recipe):
        for loss, tensors in in_torch(problem, recipe, weights="bfloat16"):
            yield loss, {k: v.detach().float().numpy().astype("f4") for k, v in tensors.items()}

    result = checked(stubborn, stubborn, *set_up())
    assert outcomes(result) == ("inconclusive", "not run", "inconclusive")
    assert "Not judged apart from precision: the port keeps gain in float32" in " ".join(
        str(result).split()
    )


def test_tf32_is_a_narrower_format_like_the_others():
    tensors, table = [Quantity("w", [1], format=FLOAT32)], np.array([[1.0, 0.1], [0.9, 0.2]])
    plain = Recording(tensors, table)
    reference, port = Reference(None, plain, False, [1], None), replace(plain, narrowest=TF32)
    assert judged_format(plain, port, None) == FLOAT32
    assert "--dtype tf32" in Narrowing.find(reference, port, FLOAT32, None).diagnosis.fix
    assert judged_format(plain, port, "TF32") == judged_format(plain, plain, "TF32") == TF32
    assert Narrowing.find(reference, port, TF32, "TF32") is None


def test_the_option_is_spelt_in_any_usual_way_and_nothing_else_is():
    known = SimpleNamespace(train=in_torch, setup=set_up)
    result = lockstep.check(autocast, reference=known, dtype="BF16")
    assert (result.verdict, result.recipe.dtype) == ("match", "float32")
    assert result.command.endswith("--dtype=bfloat16")
    with pytest.raises(lockstep.InputError, match="int8"):
        lockstep.diff("train.py", dtype="int8")
    with pytest.raises(lockstep.InputError, match="bfloat16"):
        lockstep.check(in_torch, dtype="bfloat16")


def test_scripts_and_recordings_have_both_gates(run, job_scripts, job_recording, tmp_path):
    script = f"{job_scripts}/in_torch.py"
    unasked = run("diff", job_recording, f"{script} autocast", "--json").json
    assert (unasked["causes"], unasked["gates"]["logic"]["outcome"]) == (
        ["lower-precision"],
        "passed",
    )
    assert run("diff", job_recording, f"{script} autocast", "--dtype", "bfloat16").returncode == 0

    narrow = tmp_path / "narrow"
    lockstep.record(f"{script} bfloat16 dropout", narrow)
    index = json.loads((narrow / "recording.json").read_text())
    assert {tensor["format"] for tensor in index["tensors"]} == {"bfloat16"}
    right = lockstep.diff(narrow, f"{script} bfloat16 dropout accumulates")
    assert outcomes(right) == ("match", "passed", "passed"), right
    wrong = lockstep.diff(narrow, f"{script} bfloat16 dropout late-fault")
    assert (wrong.first_divergence.step, wrong.gates["precision"].through_step) == (5, 4)
    assert lockstep.diff(narrow, f"{script} bfloat16").causes == ["dropout-rate"]


def test_a_library_that_wraps_the_initialisers_draws_the_same_in_float64():
    def train():
        import torch
        from transformers import GPT2Config, GPT2Model

        model = GPT2Model(GPT2Config(vocab_size=9, n_positions=4, n_embd=4, n_layer=1, n_head=1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for tokens in torch.randint(9, (2, 2, 4)):  # drawn after the model, from one generator
            model(tokens).last_hidden_state.sin().mean().backward()
            optimizer.step()

    assert outcomes(lockstep.diff(train)) == ("match", "passed", "passed")
