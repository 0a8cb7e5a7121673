"""Score `check` on drawn problems: false alarms, faults caught, and causes named.

python -m benchmarks.scoreboard [--seed 0] [--correct 2000] [--faulty 1000]

Each drawn run lands in one row of the verdicts. Each faulty one lands in one row of the causes for
its own data, and every third in one more for the built-in suite. No other name is forgiven.
"""

import argparse
import warnings
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

import impl_numpy
from benchmarks import fixed, spellings
from benchmarks.blind import correct, faulty
from benchmarks.tally import VERDICTS, Tally
from lockstep import Problem, Recipe
from lockstep.cases import Case, problem_of, safe_rate, suite, with_rate
from lockstep.checking.logistic.examination import judge_port
from lockstep.running.launcher import launching
from lockstep.running.side import Side
from lockstep.running.targets import backend, describe_function
from lockstep_spec import Array, Steps, Train

MOST_VALUES = 3_000_000
MOST_STEPS = 60

ROWS = {
    "correct": "Correct ports",
    "long sum": "Correct long sums",
    "faulty": "Faults",
    "last bits": "Faults that moved only the last bits",
    "no bit": "Faults that changed no bit",
    "raises": "Faults under which the port raises",
}
NAMED = "Its cause alone", "Its cause and another", "Only another", "No cause", "No mismatch"


def draw(random: np.random.Generator, most_rows: int) -> Case:
    """Rows, features, scales, start, rate and recipe, each over its whole plausible range."""

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    n = int(log_uniform(1, most_rows + 1))
    d = int(log_uniform(1, min(501, MOST_VALUES / n)))
    scales = np.exp(random.normal(0, random.choice([0, 1, 3]), d))
    standard = random.normal(random.choice([0, 2]), 1, (n, d))
    labels = standard @ random.normal(0, d**-0.5, d) + random.logistic(size=n) > 0
    order = np.argsort(labels) if random.random() < 0.3 else slice(None)
    start = (
        random.normal(size=d + 1) / np.append(scales, 1) * random.choice([0, 0.1, 1, 10]) / d**0.5
    )
    batch = max(int(log_uniform(1, n + 1)), -(-n // 20)) if random.random() < 0.4 else None
    recipe = Recipe(
        epochs=min(20, MOST_STEPS // -(-n // (batch or n))),
        dtype=random.choice(["float32", "float64"]).item(),
        loss="squared" if random.random() < 0.2 else "cross-entropy",
        optimizer=random.choice(["sgd", "momentum", "adam"]).item(),
        batch_size=batch,
        shuffle_seed=int(random.integers(99)) if random.random() < 0.5 else None,
        l2=log_uniform(1e-4, 0.3) if random.random() < 0.4 else 0.0,
    )
    problem = problem_of((standard * scales)[order], labels[order], start + 0.0, recipe.dtype)
    case = Case("data", problem, recipe)
    return with_rate(case, min(safe_rate(case) * log_uniform(0.1, 300), 1 / max(recipe.l2, 1e-9)))


def long_sum(random: np.random.Generator) -> Case:
    """A zero start, sorted labels, 100,000 rows and float32: every rounding falls one way."""
    n, d = 100_000, int(random.integers(1, 6))
    features = random.choice([0.1, 1.0, 1.3], (n, d), p=random.dirichlet([0.3] * 3))
    labels = np.arange(n) > random.uniform(0.05, 0.95) * n
    optimizer = random.choice(["sgd", "momentum", "adam"]).item()
    recipe = Recipe(0.1, epochs=5, dtype="float32", optimizer=optimizer)
    return Case("data", problem_of(features, labels, np.zeros(d + 1), "float32"), recipe)


@dataclass
class Score:
    verdicts: Tally = field(default_factory=lambda: Tally(ROWS.values(), [*VERDICTS, *fixed.RULES]))
    causes: Tally = field(default_factory=lambda: Tally([], NAMED))
    surprises: list[str] = field(default_factory=list)
    most_used: float = 0.0


def judged(
    side: Side, port: Train, case: Case, on_suite: bool = False
) -> tuple[str, float, list[str]]:
    """What `check` says, with one worker for all runs."""
    cases = suite(replace(case.recipe, learning_rate=Recipe.learning_rate)) if on_suite else [case]
    side = replace(side, target=describe_function(port))
    _, finding = judge_port(side, cases, case.recipe.dtype, not on_suite)
    return finding.verdict, finding.tolerance_used or 0, finding.causes


def score_correct(
    side: Side, ports: dict[str, Train], seed: int, runs: int, most_rows: int, score: Score
) -> None:
    for number in range(runs + runs // 50):
        random = np.random.default_rng([seed, 0, number])
        kind, name = "correct", list(ports)[number % len(ports)]
        if number >= runs:
            kind, name = "long sum", list(spellings.PORTS)[number % len(spellings.PORTS)]
        case = draw(random, most_rows) if number < runs else long_sum(random)
        verdict, used, _ = judged(side, ports[name], case)
        actual, expected = (_trajectory(port, case) for port in (ports[name], impl_numpy.train))
        rejections = fixed.rejections(actual, expected, case.recipe.dtype)
        score.verdicts.add(ROWS[kind], verdict, *rejections)
        score.most_used = max(score.most_used, used if verdict == "match" else 0)
        if verdict != "match":
            score.surprises.append(f"{verdict}: correct run {number}, {name}")


def score_faulty(
    side: Side, faults: list[faulty.Fault], seed: int, runs: int, most_rows: int, score: Score
) -> None:
    for number in range(runs):
        random, fault = np.random.default_rng([seed, 1, number]), faults[number % len(faults)]
        rows = min(most_rows, 2000) if fault.cause == "broadcast" else most_rows  # it builds n × n
        case = draw(random, rows)
        while not fault.applies(case.recipe):
            case = draw(random, rows)
        if fault in spellings.WORKER_FAULTS:
            case = replace(case, recipe=replace(case.recipe, workers=int(random.integers(2, 6))))
        kind, rejections = _effect(fault, case)
        verdict, _, causes = judged(side, fault.train, case)
        score.verdicts.add(ROWS[kind], verdict, *rejections)
        if (kind, verdict == "mismatch") in (("faulty", False), ("no bit", True)):
            score.surprises.append(f"{verdict}: faulty run {number}, {fault.name}, {kind}")
        _score_causes(score, "drawn data", number, fault, verdict, causes)
        if number % 3 == 0:
            verdict, _, causes = judged(side, fault.train, case, on_suite=True)
            _score_causes(score, "built-in suite", number, fault, verdict, causes)


def _effect(fault: faulty.Fault, case: Case) -> tuple[str, list[str]]:
    """The fault's row, and the fixed rules that reject it."""
    try:
        actual, base = (_trajectory(port, case) for port in (fault.train, fault.base))
    except RuntimeError:  # the faulty port itself refuses its own NaN, which fails any test
        return "raises", list(fixed.RULES)
    dtype = case.recipe.dtype
    rejections = fixed.rejections(actual, _trajectory(impl_numpy.train, case), dtype)
    if np.array_equal(actual, base, equal_nan=True):
        return "no bit", rejections
    respelled = _trajectory(spellings.PORTS["left-to-right"], case)
    is_plain = "rate-off" in fault.name or _is_beyond_spelling(actual, base, respelled, dtype)
    return "faulty" if is_plain else "last bits", rejections


def _score_causes(
    score: Score, where: str, number: int, fault: faulty.Fault, verdict: str, causes: list[str]
) -> None:
    alone, with_another, only_another, no_cause, no_mismatch = NAMED
    others = set(causes) - {fault.cause}
    if verdict != "mismatch":
        column = no_mismatch
    elif fault.cause in causes:
        column = with_another if others else alone
    else:
        column = only_another if others else no_cause
    score.causes.add(f"{'Catalogued' if fault.cause else 'Other'} faults, on the {where}", column)
    if others or (fault.cause and column == no_cause):
        score.surprises.append(f"causes {causes}: faulty run {number} on the {where}, {fault.name}")


def _trajectory(port: Train, case: Case) -> Array:
    return fixed.trajectory(port, case.problem, case.recipe)


def _is_beyond_spelling(actual: Array, base: Array, other: Array, dtype: str) -> bool:
    """Whether a fault moved the run further than a change of spelling does.

    That is: by over 100 units in the last place, and ten times as far as another correct port is.
    """
    if actual.shape != base.shape:
        return True
    rounding = 100 * np.finfo(dtype).eps * np.abs(base).max(axis=1).clip(1)
    spelling = np.maximum.accumulate(np.abs(other - base).max(axis=1))
    return bool((~(np.abs(actual - base).max(axis=1) <= np.maximum(rounding, 10 * spelling))).any())


def _backend_port(name: str, problem: Problem, recipe: Recipe) -> Steps:
    return backend(name).train(problem, recipe)


def run(
    seed: int, n_correct: int, n_faulty: int, most_rows: int = 100_000, frameworks: bool = True
) -> Score:
    """Without `frameworks`, only the ports that need nothing but NumPy are run."""
    ports = spellings.PORTS | correct.PORTS
    ports |= {name: partial(_backend_port, name) for name in ("numpy", "tf", "torch")}
    faults = (
        faulty.FAULTS
        + spellings.WORKER_FAULTS
        + [
            faulty.Fault(
                f"numpy-rate-off-{by}",
                "learning-rate",
                partial(spellings.rate_off, by=by),
                lambda recipe: True,
                impl_numpy.train,
            )
            for by in (1e-4, -1e-4, 1e-4, 1e-3, 1e-2)
        ]
    )
    if not frameworks:
        ports = {k: v for k, v in ports.items() if not k.startswith(("tf", "torch", "jax"))}
        faults = [fault for fault in faults if fault.name.startswith("numpy")]
    score = Score()
    with launching({}, {}, 120) as launch, warnings.catch_warnings(action="ignore"):
        side = launch.port("port")
        score_correct(side, ports, seed, n_correct, most_rows, score)
        score_faulty(side, faults, seed, n_faulty, most_rows, score)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("seed", 0), ("correct", 2000), ("faulty", 1000):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    score = run(arguments.seed, arguments.correct, arguments.faulty)
    print(*score.surprises, "", score.verdicts, "", score.causes, "", sep="\n")
    print(f"Largest share of a budget that a correct run used: {score.most_used:.0%}")


if __name__ == "__main__":
    main()
