"""Each cause in a loop is named with both sides' figures, and its fix makes the port match."""

from dataclasses import dataclass
from functools import partial

import pytest

import lockstep
from tests import small_model
from tests.loop import by_hand, in_keras, in_torch, set_up

pytestmark = pytest.mark.slow

plain = partial(in_torch, decays=(0, 0), clip=None)
sgd = partial(plain, optimizer="SGD", options={"momentum": 0.9})
rmsprop = partial(plain, optimizer="RMSprop")
without_norm = partial(in_torch, norm=False)
keras_adam = partial(in_keras, optimizer="Adam", options={"epsilon": 1e-4})


def as_keras_adds_it(optimizer, step):
    for group in optimizer.param_groups:
        group["eps"] = 1e-4 / (1 - 0.999**step) ** 0.5


def forgets(optimizer, step):
    optimizer.state.clear()


def zeroes_moments(optimizer, step):
    for state in optimizer.state.values() if step == 6 else ():
        state["exp_avg"].zero_()
        state["exp_avg_sq"].zero_()


def with_the_rate_inside(optimizer, step):
    """A velocity of gradients is Keras's, if it is rescaled whenever the rate changes."""
    rate, before = optimizer.param_groups[0]["lr"], getattr(optimizer, "rate_before", 0)
    for state in optimizer.state.values():
        state["momentum_buffer"] *= before / rate
    optimizer.rate_before = rate


@dataclass
class Case:
    cause: str
    reference: object
    fault: dict
    figures: str
    port: object = None
    """By default the reference. With the fault's keywords it is faulty."""
    fix: dict | None = None
    """By default, to leave those keywords out."""


CASES = [
    Case("learning-rate", in_torch, {"faster": 2}, "reference has 0.005; the port has 0.01"),
    Case("schedule", in_torch, {"ahead": 1}, "reference has 0, 0.005, 0.01, "),
    Case("stale-gradient", in_torch, {"clears": False}, "the port keeps"),
    Case("decay-strength", in_torch, {"decays": (0.1, 0.1)}, "bias, gain: the reference has none"),
    Case("decay-strength", sgd, {"decays": (0.01, 0)}, "port has an L2 penalty of 0.01"),
    Case("decoupled-decay", in_torch, {"optimizer": "Adam"}, "a decoupled decay of 0.1"),
    Case("other-optimizer", plain, {"optimizer": "RMSprop"}, "runs Adam; the port RMSprop"),
    Case("adam-betas", in_torch, {"options": {"betas": (0.9, 0.95)}}, "port has (0.9, 0.95)"),
    Case("adam-betas", plain, {"betas": (0.8, 0.98)}, "port has (0.8, 0.98)", by_hand),
    Case("adam-epsilon", in_torch, {"options": {"eps": 1e-6}}, "port adds 1e-06"),
    Case(
        "adam-epsilon",
        keras_adam,
        {"options": {"eps": 1e-4}},
        "0.0001 before the bias",
        plain,
        {"each_step": as_keras_adds_it},
    ),
    Case("adam-bias-correction", plain, {"corrects": False}, "port has none", by_hand),
    Case("gradient-sign", plain, {"sign": -1}, "", by_hand),
    Case("rmsprop-epsilon", rmsprop, {"options": {"eps": 1e-5}}, "port adds 1e-05"),
    Case("rmsprop-decay", rmsprop, {"options": {"alpha": 0.9}}, "0.99; the port has 0.9"),
    Case("momentum-strength", sgd, {"options": {"momentum": 0.89}}, "port has 0.89"),
    Case(
        "momentum-average", sgd, {"options": {"momentum": 0.9, "dampening": 0.9}}, "dampens by 0.9"
    ),
    Case("nesterov", sgd, {"options": {"momentum": 0.9, "nesterov": True}}, "port has it"),
    Case(
        "momentum-rate",
        partial(in_keras, options={"momentum": 0.9}),
        {},
        "reference has it inside",
        sgd,
        {"each_step": with_the_rate_inside},
    ),
    Case("gradient-clipping", in_torch, {"clip": None}, "global norm at 0.5; the port does not"),
    Case(
        "gradient-clipping",
        partial(plain, optimizer="SGD", clip=0.5),
        {"options": {"clipnorm": 0.5}},
        "each tensor's norm at 0.5",
        in_keras,
        {"options": {"global_clipnorm": 0.5}},
    ),
    Case("gradient-clipping", in_torch, {"clips_apart": True}, "the port clips groups apart"),
    Case("optimizer-state-reset", in_torch, {"reset_at": 6}, "anew at step 6"),
    Case("optimizer-state-reset", in_torch, {"each_step": zeroes_moments}, "anew at step 6"),
    Case("optimizer-state-reset", rmsprop, {"each_step": forgets}, "anew at every step"),
    Case("gradient-clipping", in_torch, {"clips_until": 3}, "finds no gradient to clip"),
    Case(
        "mean-of-means", without_norm, {"halves": "alike"}, "43%, 57%", fix={"halves": "by tokens"}
    ),
    Case(
        "norm-momentum",
        partial(plain, optimizer="SGD"),
        {"keeps": 0.1},
        "by 0.1; the port weighs each batch by 0.9",
        in_keras,
    ),
    Case(
        "norm-variance",
        partial(plain, optimizer="SGD"),
        {"unbiased": False},
        "by 7; the port divides by 8",
        in_keras,
    ),
    Case("eval-mode", in_torch, {"eval_from": 5}, "the port is in evaluation mode"),
    Case("dropout-rate", partial(in_torch, dropout=0.1), {"dropout": 0.2}, "port has 0.2"),
    Case("different-data", in_torch, {"rolls": 1}, "has a mean of"),
    Case("frozen-parameter", plain, {"frozen": "gain"}, "gain"),
    Case("loss-scale", plain, {"loss_factor": 0.5}, "0.5"),
    Case("loss-logging", in_torch, {"logs_more": 0.1}, ""),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.cause)
def test_a_cause_is_named_and_its_fix_works(checked, case):
    port = case.port or case.reference
    wrong = checked(partial(port, **case.fault), case.reference, *set_up())
    assert wrong.causes == [case.cause], str(wrong)
    assert case.figures in wrong.diagnoses[0].detail
    mended = checked(partial(port, **case.fix or {}), case.reference, *set_up())
    assert mended.verdict == "match", str(mended)


@pytest.mark.parametrize(
    ("faults", "causes"),
    [
        ({"faster": 2, "clears": False}, {"learning-rate", "stale-gradient"}),
        ({"ahead": 1, "reset_at": 6}, {"schedule", "optimizer-state-reset"}),
        ({"clip": None, "decays": (0, 0)}, {"gradient-clipping", "decay-strength"}),
        ({"rolls": 1, "options": {"eps": 1e-6}}, {"different-data", "adam-epsilon"}),
        ({"ahead": 1, "frozen": "gain"}, {"schedule", "frozen-parameter"}),
        ({"ahead": 1, "eval_from": 5}, {"schedule", "eval-mode"}),
        ({"momentum": 0.9, "faster": 1.001}, {"norm-momentum", "learning-rate"}),
    ],
)
def test_two_faults_are_both_named(checked, faults, causes):
    result = checked(partial(in_torch, **faults), in_torch, *set_up())
    assert set(result.causes) == causes, str(result)


@pytest.mark.parametrize(
    ("faults", "causes"),
    [
        ({"input_factor": 0.5}, set()),
        ({"input_factor": 0.5, "momentum": 0.9}, {"norm-momentum"}),
        ({"input_factor": 0.5, "clears": False}, {"stale-gradient"}),
        ({"input_factor": 0.5, "reduction": "sum"}, {"sum-not-mean"}),
        ({"input_factor": 0.5, "eval_from": 1}, {"eval-mode"}),
        ({"input_factor": 0.5, "eval_from": 5}, {"eval-mode"}),
    ],
)
def test_a_fault_in_the_forward_pass_neither_hides_a_cause_nor_mimics_one(checked, faults, causes):
    """Half the input moves a running mean half as far, just as another momentum would."""
    result = checked(partial(in_torch, **faults), in_torch, *set_up())
    assert (result.fault_in, set(result.causes)) == ("forward pass", causes), str(result)


def test_another_decay_beside_a_wrong_forward_pass_is_a_second_fault(checked):
    result = checked(partial(in_torch, input_factor=0.5, decays=(0.2, 0.0)), in_torch, *set_up())
    assert "a second fault: decay-strength" in str(result)


@pytest.mark.parametrize(
    ("port", "causes"),
    [
        ({"adds_penalty": 0.01, "faster": 2}, ["learning-rate"]),
        ({"adds_penalty": 0.01, "input_factor": 0.5}, []),
        ({"adds_penalty": 0.02}, ["decay-strength"]),
    ],
)
@pytest.mark.parametrize("clip", [None, 0.5])
def test_a_penalty_that_the_loop_adds_to_the_gradients_counts(checked, port, causes, clip):
    reference = partial(sgd, clip=clip, decays=(0.01, 0.01))
    result = checked(partial(sgd, clip=clip, **port), reference, *set_up())
    assert (result.verdict, result.causes) == ("mismatch", causes), str(result)
    assert ("the port has an L2 penalty of 0.02" in str(result)) == ("decay-strength" in causes)


def test_a_wrong_gradient_does_not_hide_a_later_fault(checked):
    port = partial(in_torch, detaches=True, eval_from=5)
    result = checked(port, in_torch, *set_up())
    assert result.fault_in == "backward pass", str(result)
    assert "a second fault: eval-mode" in str(result)


def test_the_recipes_optimizer_is_not_taken_for_the_loops(checked):
    problem, recipe = set_up()
    assert recipe.optimizer == "sgd"
    result = checked(partial(in_torch, options={"betas": (0.5, 0.999)}), in_torch, problem, recipe)
    assert (result.causes, result.location.port.operation) == (["adam-betas"], "AdamW")


def doubles_the_gain(tensors, step, before={}):  # noqa: B006 (it keeps the last value there)
    if step > 1:
        tensors["gain"] += tensors["gain"] - before["gain"]
    before["gain"] = tensors["gain"].clone()


def shifts_a_row(tensors, step):
    tensors["hidden"][0] += 1e-3 * (step == 4)


def holds_the_mean(tensors, step, kept={}):  # noqa: B006
    if step < 7:
        kept["mean"] = tensors["running_mean"].clone()
    tensors["running_mean"].copy_(kept["mean"])


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        (doubles_the_gain, "The port moves gain exactly twice as far as the reference does."),
        (shifts_a_row, "In hidden, only row 0 differs."),
        (holds_the_mean, "From step 7 on, the port does not move running_mean."),
    ],
)
def test_what_fits_no_cause_is_described(checked, fault, seen):
    result = checked(partial(in_torch, after_step=fault), in_torch, *set_up())
    assert (result.causes, result.observations) == ([], [seen]), str(result)


def test_a_rate_that_a_moving_average_would_give_is_named_as_both(checked):
    result = checked(partial(by_hand, betas=(0.9, None), corrects=False), sgd, *set_up())
    assert result.causes == ["momentum-average", "learning-rate"], str(result)


def test_a_longer_warm_up_is_no_other_rate(checked):
    def warming_up(length):
        def set_rate(optimizer, step):
            for group in optimizer.param_groups:
                group.update(initial_lr=0.01, lr=0.01 * step / length)

        return partial(in_torch, each_step=set_rate)

    assert checked(warming_up(200), warming_up(100), *set_up()).causes == ["schedule"]


def test_a_penalty_is_no_decoupled_decay_where_the_momentum_is_lost(checked):
    reference = partial(sgd, decays=(0.01, 0.01))
    result = checked(partial(reference, each_step=forgets), reference, *set_up())
    assert result.causes == ["optimizer-state-reset"], str(result)


def test_gradients_that_are_cleared_before_the_update_are_no_schedule(checked):
    def clears_first(optimizer, step):
        optimizer.register_step_pre_hook(lambda own, *_: own.zero_grad())

    result = checked(partial(plain, each_step=clears_first), plain, *set_up())
    assert result.causes == ["frozen-parameter"], str(result)


def test_a_tensor_that_is_not_finite_is_not_called_frozen(checked):
    result = checked(partial(in_torch, loss_factor=float("nan")), in_torch, *set_up())
    assert (result.verdict, result.causes) == ("mismatch", [])


def adversaries(betas, clears=True):
    import torch

    torch.manual_seed(0)
    maker, critic = torch.nn.Linear(3, 4), torch.nn.Linear(4, 3)
    optimizers = [
        torch.optim.Adam(critic.parameters()),
        torch.optim.Adam(maker.parameters(), betas=betas),
    ]
    for noise in torch.randn(5, 2, 8, 3):
        for optimizer, x, sign in zip(optimizers, noise, (1, -1), strict=True):
            optimizer.zero_grad() if clears or sign > 0 else None
            (sign * critic(maker(x).tanh()).sin().mean()).backward()
            optimizer.step()


def test_two_optimizers_that_take_turns_are_each_replayed():
    result = lockstep.diff(partial(adversaries, (0.9, 0.999)), partial(adversaries, (0.5, 0.999)))
    assert result.causes == ["adam-betas"], str(result)


def test_one_of_two_optimizers_may_lack_its_zero_grad():
    reference = partial(adversaries, (0.9, 0.999))
    result = lockstep.diff(reference, partial(reference, clears=False))
    assert result.causes == ["stale-gradient"], str(result)


def test_dropout_in_one_more_layer_is_named_though_its_rate_is_the_same(checked):
    def dropped(hidden):
        import torch

        return torch.nn.functional.dropout(hidden, 0.1).sin().cos()

    reference = partial(small_model.in_torch, dropout=0.1, layer=lambda hidden: hidden.sin().cos())
    result = checked(partial(reference, layer=dropped), reference, *small_model.set_up())
    assert result.causes == ["dropout-rate"], str(result)
