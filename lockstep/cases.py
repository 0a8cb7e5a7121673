"""The problems that an implementation is run on: the example, the suite, and short probes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lockstep.options import Options
from lockstep_spec import MOMENTUM, Array, InputError, Problem, Recipe
from lockstep_spec.shards import subset


@dataclass(frozen=True, eq=False)
class Case:
    """A logistic-regression problem with its recipe."""

    name: str
    problem: Problem
    recipe: Recipe
    first_steps: int | None = None
    """If given, only so many steps are run and judged."""
    is_probe: bool = False
    tests_recipe_alone: bool = False
    """Such a probe says little of a forward pass. It lends no power, and no power replaces it."""

    @property
    def n_rows(self) -> int:
        return len(self.problem.labels)

    @property
    def steps(self) -> int:
        whole = self.recipe.steps(self.n_rows)
        return min(whole, self.first_steps or whole)

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {"weights": [self.problem.features.shape[1]], "bias": []}

    @cached_property
    def start(self) -> Array:
        """The weights and then the bias, like a row of a trace."""
        return np.append(self.problem.start["weights"], self.problem.start["bias"]).astype(float)

    @cached_property
    def squared_lengths(self) -> Array:
        """‖x‖² + 1 for each row: the 1 is the bias's feature."""
        features = self.problem.features
        return np.einsum("ij,ij->i", features, features, dtype=np.float64) + 1


def problem_of(features: Array, labels: Array, start: Array, dtype: str) -> Problem:
    """A problem in one dtype. `start` holds the weights and then the bias."""
    first = np.array(start, dtype)
    parameters = {"weights": first[:-1], "bias": first[-1:].reshape(())}
    return Problem(np.asarray(features, dtype, order="C"), np.asarray(labels, dtype), parameters)


EXAMPLE_FEATURES = np.array([
    [-0.1, 1.4], [-0.5, -0.1], [1.3, 0.9], [-0.6, 0.4], [-1.5, 0.4], [0.2, 0.2],
    [-0.3, -0.4], [0.7, -0.8], [1.1, -1.5], [-1.0, 0.9], [-0.5, -1.5], [-1.3, -0.4],
    [-1.4, -1.2], [-0.9, -1.1], [0.4, -1.3], [-0.4, 0.6], [0.3, -0.5],
])  # fmt: skip
EXAMPLE_LABELS = np.array([0, 0, 1, 0, 0, 1, 1, 1, 1, 0, 1, 0, 0, 1, 1, 0, 1], float)
EXAMPLE_START = np.array([-4.0, 29.0, 0.0])


def example(recipe: Recipe) -> Case:
    """The 17 points, from w = (−4, 29) and b = 0."""
    problem = problem_of(EXAMPLE_FEATURES, EXAMPLE_LABELS, EXAMPLE_START, recipe.dtype)
    return Case("example", problem, recipe)


def generated(n_rows: int, n_features: int, dtype: str) -> Problem:
    """Seeded rows that a logistic model fits, with a zero start."""
    random = np.random.default_rng(0)
    features = random.standard_normal((n_rows, n_features), np.float32)
    truth = random.standard_normal(n_features, np.float32) / n_features**0.5
    labels = features @ truth + random.logistic(size=n_rows) > 0
    return problem_of(features, labels, np.zeros(n_features + 1), dtype)


MOST_SUITE_ROWS = 100_000  # so that the suite stays quick at any batch size


def suite(recipe: Recipe) -> list[Case]:
    """Small cases, on one of which each known mistake shows. They vary data, start and rate."""
    # name, rows, features, their scale, the starting weights' scale, the rate
    plans = [
        ("zero-start", 23, 3, 1, 0, 0.3),  # every logit is exactly 0
        ("random-start", 19, 4, 1, 0.7, 0.07),  # a penalty acts from the first step
        ("wide", 7, 11, 1, 0.3, 0.2),
        ("unscaled", 23, 3, 300, 0.003, 3e-5),
        (
            "small-gradients",
            19,
            3,
            1e-6,
            1e-6,
            0.013,
        ),  # Adam's epsilon matters, and float16's range
        ("large-logits", 31, 3, 1, 13, 1.3),  # the sigmoid rounds to 1, but exp stays finite
        ("huge-logits", 31, 3, 30, 17, 0.11),  # exp overflows, even in float64
    ]
    if recipe.batch_size and 6 < recipe.batch_size < MOST_SUITE_ROWS:
        plans.append(("short-last-batch", recipe.batch_size * 3 // 2, 3, 1, 0.7, 0.1))
    cases = [example(recipe)]
    for seed, (name, n_rows, n_features, scale, spread, rate) in enumerate(plans):
        random = np.random.RandomState(seed)
        features = random.standard_normal((n_rows, n_features))
        labels = features[:, 0] + random.standard_normal(n_rows) > 0.4
        start = np.append(spread * np.cos(np.arange(n_features) * 2 + 1) * 1.5, 0.6 * bool(spread))
        problem = problem_of(scale * features, labels, start + 0.0, recipe.dtype)
        cases.append(Case(name, problem, replace(recipe, learning_rate=rate)))
    # A rate above 1 / l2 would make the penalty itself diverge.
    most = 1 / recipe.l2 if recipe.l2 else np.inf
    return [with_rate(case, min(case.recipe.learning_rate, most)) for case in cases]


def suite_like(case: Case) -> tuple[list[Case], list[Case]]:
    """The suite, and the suite with what a port that was written for one case may hard-code.

    That is the case's rate, and its start if that is zero.
    """

    def fixed(own: Case) -> Case:
        data, start = own.problem, own.start * case.start.any() + 0.0
        problem = problem_of(data.features, data.labels, start, case.recipe.dtype)
        return replace(own, problem=problem, recipe=case.recipe)

    built_in = suite(replace(case.recipe, learning_rate=Recipe.learning_rate))
    varied = [replace(own, first_steps=case.first_steps) for own in built_in]
    return varied, list(map(fixed, varied))


def with_rate(case: Case, rate: float) -> Case:
    return replace(case, recipe=replace(case.recipe, learning_rate=rate))


def safe_rate(case: Case) -> float:
    """A rate at which descent cannot diverge, cut to one digit.

    The objective's curvature is at most L = mean(‖x‖² + 1) / 4 + l2, and descent is stable up to
    2 / L. Any one row may fill a mini-batch, so there the longest row stands for the mean.
    """
    recipe, lengths = case.recipe, case.squared_lengths
    length = lengths.max(initial=1) if recipe.batch_size or not len(lengths) else lengths.mean()
    rate = {
        "sgd": 1 / (length / 4 + recipe.l2),
        "momentum": (1 - MOMENTUM) / (length / 4 + recipe.l2),
        # Adam moves every parameter by about the rate. This keeps a logit's move near 0.1.
        "adam": 0.1 / math.sqrt(length * len(case.start)),
    }[recipe.optimizer]
    if not rate > np.finfo(recipe.dtype).tiny:
        raise InputError("The data's numbers are too large for any rate: try --standardize.")
    digits = f"{rate:.15e}"
    return float(digits[0] + digits[digits.index("e") :])


MAX_STEPS = 10_000_000  # about a minute of the smallest steps
MAX_RECORDED_VALUES = 100_000_000  # 800 MB, of which judging holds several copies


def case_under(
    options: Options, name: str, problem: Problem, rate: float | None = None, recorded: bool = True
) -> Case:
    """The problem under the options. Without a rate from anywhere, a safe one is chosen."""
    recipe = options.recipe()
    start = options.start.applied(np.append(problem.start["weights"], problem.start["bias"]))
    try:
        with np.errstate(over="raise"):
            cast = problem_of(problem.features, problem.labels, start, recipe.dtype)
    except FloatingPointError:
        raise InputError(
            "The data or the start holds a number too large for float32: use --dtype float64."
        ) from None
    case = Case(name, cast, recipe, options.running.steps)
    if case.n_rows and (
        case.steps > MAX_STEPS or recorded * case.steps * len(start) > MAX_RECORDED_VALUES
    ):
        raise InputError(
            f"{case.steps:,} steps of {len(start):,} parameters are past the limit of "
            f"{MAX_STEPS:,} steps or {MAX_RECORDED_VALUES:,} values. Lower --epochs or raise "
            "--batch-size."
        )
    return with_rate(case, options.training.lr or rate or safe_rate(case))


PROBE_BATCH = 12  # rows: few enough for short sums, and enough for three or four workers
PROBE_SHRINK = 2.0**-20  # a power of two changes no digit
SMALL_FEATURES_STEPS = 30  # in which the bias grows, even at a low rate


def probes(case: Case) -> list[Case]:
    """Runs on a few of a case's rows, which show what its own rounding hides.

    `few-rows` shortens the sums over rows. `small-start` also shrinks the start, which quiets the
    sums over features and the rounding of the parameters themselves. `small-features` brings out
    a recipe's small terms: Adam's epsilon, and a penalty on the bias, which its labels make grow.
    All keep the case's remainders by batch size and by workers, so they ask for nothing that the
    case does not.
    """
    recipe, whole = case.recipe, case.n_rows

    def shortened(size: int, near: int) -> int:
        return min(size, near + (size - near) % recipe.workers)

    if recipe.batch_size is None or recipe.batch_size >= whole:
        n_rows = shortened(whole, 2 * PROBE_BATCH)
    else:
        batch = shortened(recipe.batch_size, PROBE_BATCH)
        last = shortened(whole % recipe.batch_size, 2)
        n_rows = min(2, whole // recipe.batch_size) * batch + last
        recipe = replace(recipe, batch_size=batch)
    few = subset(case.problem, np.linspace(0, whole - 1, n_rows).round().astype(int))
    small_start = case.start * PROBE_SHRINK

    def probe(name: str, features: Array, labels: Array, start: Array) -> Case:
        problem = problem_of(features, labels, start, recipe.dtype)
        return Case(name, problem, recipe, case.first_steps, is_probe=True)

    found = []
    if n_rows < whole:
        found.append(probe("few-rows", few.features, few.labels, case.start))
    if case.start.any():
        found.append(probe("small-start", few.features, few.labels, small_start))
    if recipe.optimizer == "adam" or recipe.l2:
        features = few.features / (np.abs(few.features).max() or 1) * PROBE_SHRINK
        small = probe("small-features", features, np.arange(n_rows) > 0, small_start)
        steps = min(small.steps, SMALL_FEATURES_STEPS)
        found.append(replace(small, first_steps=steps, tests_recipe_alone=True))
    return found


BY_ROW_VALUES = 100_000  # rows × features, so that a loop over the rows stays quick
BY_ROW_UPDATE = 1.5  # last places: it shows whole, and vanishes in four parts or more


def by_row_probe(case: Case, last_place: float) -> Case:
    """One step, whose update is lost to rounding if it is subtracted from the weights in parts.

    `last_place` is that of the number 1. All rows are equal, and their logit is near 0.
    """
    recipe, n_features = replace(case.recipe, l2=0.0), case.problem.features.shape[1]
    n_rows = min(case.n_rows, max(PROBE_BATCH, BY_ROW_VALUES // n_features))
    slope = {"cross-entropy": 1 / 2, "squared": 1 / 4}[recipe.loss]
    feature_per_weight = BY_ROW_UPDATE * last_place / (slope * recipe.learning_rate)
    largest_logit = 1 / 16
    weight = 2.0 ** math.floor(math.log2(largest_logit / (n_features * feature_per_weight)) / 2)
    features = np.full((n_rows, n_features), weight * feature_per_weight)
    start = np.append(np.full(n_features, weight), 0)
    problem = problem_of(features, np.ones(n_rows), start, recipe.dtype)
    return Case("by-row", problem, recipe, first_steps=1, is_probe=True)
