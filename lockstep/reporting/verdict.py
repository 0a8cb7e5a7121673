"""The summary of a verdict, as `compare` and `check` give one."""

from dataclasses import replace

from lockstep.reporting.words import (
    PARAMETERS_SHOWN,
    Grid,
    Summary,
    described,
    percent,
    recipe_words,
)
from lockstep.results import Finding, Result

LOSSES_SHOWN = 20


def summarise_verdict(result: Result) -> Summary:
    runs = {name: run for name, run in result.runs.items() if run.losses}
    several = len(result.cases) > 1
    grids = [_cases(result.cases)] if several else []
    if runs:
        wrong = result.first_divergence.step if result.first_divergence else None
        tables = _losses(runs, wrong), _finals(runs, result)
        grids += [replace(grid, page_only=several) for grid in tables]
    if result.pairs:
        header = ["pair", "largest loss gap", "final distance", "agree through step"]
        rows = [
            [
                " – ".join(p.names),
                *(f"{gap:.1e}" for gap in (p.loss_difference, p.parameter_difference)),
                str(p.agree_through_step),
            ]
            for p in result.pairs
        ]
        grids.append(Grid("End to end", header, rows))
    if result.tensors:
        rows = [
            [t.name, f"{t.distance:.1e}", f"{t.budget:.1e}", "wrong" if t.wrong else "right"]
            for t in result.tensors
        ]
        grids.append(Grid("At the first wrong step", ["tensor", "distance", "budget", ""], rows))
    return Summary(_setting(result), grids, result.verdict, _headline(result), _statements(result))


def _setting(result: Result) -> list[str]:
    recipe = result.recipe
    if recipe is None:
        return []
    if result.data is None:  # another model, whose reference decides what the recipe means
        return [f"reference's recipe: rate {recipe.learning_rate:g}, {recipe.epochs:,} epochs"]
    port = result.runs.get("port")
    ran = (
        [f"port: {port.version} on {port.device}"] if port and port.version and port.device else []
    )
    if len(result.cases) > 1 and result.data.target is None:
        return [
            f"{len(result.cases)} built-in cases: {recipe_words(recipe, 'several rates')}",
            *ran,
        ]
    chosen = f"rate {recipe.learning_rate:g} (chosen so that it cannot diverge)"
    return [
        *described(result.data),
        recipe_words(recipe, chosen if result.rate_chosen else None),
        *ran,
    ]


def _headline(result: Result) -> str:
    judged = (
        f" (judged as {result.judged_as})" if result.judged_as and result.verdict != "error" else ""
    )
    if where := result.first_divergence:
        case = f" of case {result.case}" if len(result.cases) > 1 else ""
        return f"mismatch at step {where.step}{case}, in {where.quantity}{judged}"
    return result.verdict + judged


def _statements(result: Result) -> list[tuple[str, str]]:
    said = [("", result.message)] if result.message else []
    if result.verdict == "match":
        said += _strength(result)
    if result.fault_in == "forward pass":
        said.append(("where", "In the forward pass: the loss differs at equal parameters."))
    elif result.fault_in:
        said.append(
            (
                "where",
                "After the forward pass: in the gradient, the optimizer or a running statistic.",
            )
        )
    for number, cause in enumerate(result.diagnoses):
        name = f"{cause.id} ({cause.detail})" if cause.detail else cause.id
        does = cause.does[0].lower() + cause.does[1:]
        said.append(("also" if number else "cause", f"{name}. The port {does}"))
        said.append(("fix", cause.fix))
    if result.verdict == "mismatch" and not result.diagnoses:
        said.append(("cause", "None of the known mistakes explains this run."))
    return [*said, ("rerun", result.reproduce)] if result.reproduce else said


def _strength(result: Result) -> list[tuple[str, str]]:
    """What a match is worth."""
    used, agreed = percent(result.tolerance_used), result.agree_through_step
    said = [
        ("", f"Every step is within its rounding budget, and uses at most {used} of it."),
        ("power", f"An update wrong by {result.power:.1e} of its size would have been caught."),
    ]
    steps = max(len(run.losses) for run in result.runs.values())
    if agreed == steps:
        return said
    if result.power_through_step is None:
        after = "After that this recipe amplifies their rounding, though every step is right."
        return [*said, ("drift", f"The runs agree through step {agreed}. {after}")]
    after = "After that, amplified rounding could hide a fault."
    return [*said, ("limit", f"The comparison has power through step {agreed} of {steps}. {after}")]


def _losses(runs: dict[str, Finding], wrong: int | None) -> Grid:
    """All steps of a short run. Of a long one the ends, and those near the first wrong one."""
    steps = max(len(run.losses) for run in runs.values())
    near = range(wrong - 1, wrong + 2) if wrong else ()
    ends = (
        range(1, steps + 1)
        if steps <= LOSSES_SHOWN
        else [*range(1, 6), *range(steps - 4, steps + 1)]
    )
    rows, last = [], 0
    for step in sorted({*ends, *near} & set(range(1, steps + 1))):
        if step > last + 1:
            rows.append(["…", *("" for _ in runs)])
        losses = (
            _number(run.losses[step - 1], run) if step <= len(run.losses) else ""
            for run in runs.values()
        )
        rows.append([f"{'> ' * (step == wrong)}{step}", *losses])
        last = step
    return Grid("Loss before each update", ["step", *runs], rows)


def _finals(runs: dict[str, Finding], result: Result) -> Grid:
    rows = []
    if all(run.weights is not None for run in runs.values()):
        names = result.parameter_names or []
        for i in [*range(min(len(names) - 1, PARAMETERS_SHOWN)), -1]:
            rows.append(
                [
                    names[i],
                    *(_number([*(run.weights or []), run.bias][i], run) for run in runs.values()),
                ]
            )
        if len(names) - 1 > PARAMETERS_SHOWN:
            rows.insert(-1, ["…", *("" for _ in runs)])
    facts = {
        "accuracy": [percent(run.accuracy) for run in runs.values()],
        "version": [run.version or "" for run in runs.values()],
        "device": [", ".join(filter(None, (run.device, run.dtype))) for run in runs.values()],
        "tolerance used": [percent(run.tolerance_used) for run in runs.values()],
    }
    rows += [[name, *cells] for name, cells in facts.items() if any(cells)]
    return Grid("At the end", ["", *runs], rows)


def _cases(cases: list[Finding]) -> Grid:
    rows = [
        [
            case.name,
            case.verdict,
            f"step {where.step}, {where.quantity}" if (where := case.first_divergence) else "",
            percent(case.tolerance_used),
            "" if case.power is None else f"{case.power:.1e}",
        ]
        for case in cases
    ]
    return Grid("Cases", ["case", "verdict", "first wrong", "tolerance used", "power"], rows)


def _number(value: float | None, run: Finding) -> str:
    return f"{value:#.{8 if run.dtype == 'float32' else 15}g}"
