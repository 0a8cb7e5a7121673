"""The summary of a verdict, as `compare` and `check` give one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from lockstep.findings import TensorState
from lockstep.reporting import explanation, gates, pairing
from lockstep.reporting.words import (
    MOST_TABLE_ROWS,
    PARAMETERS_SHOWN,
    TENSORS_SHOWN,
    Grid,
    Summary,
    described,
    percent,
    recipe_words,
)
from lockstep.results import Result, Run
from lockstep.wording import listing

LOSSES_SHOWN = 20  # the example's whole run
END_LOSSES = 5  # at each end of a longer run

METHODS = {
    "pinned": "Both sides took each step from the same parameters.",
    "free": "Both sides ran freely, so their rounding could grow from step to step.",
    "widened": "Both sides ran freely, since the reference cannot be pinned.",
}


def summarise_verdict(result: Result) -> Summary:
    runs = {name: run for name, run in result.runs.items() if run.losses}
    several, other_model = len(result.cases) > 1, result.data is None
    grids = [_cases(result.cases)] if several else []
    if runs:
        wrong = result.first_divergence.step if result.first_divergence else None
        tables = _losses(runs, wrong), _finals(runs, result)
        grids += [replace(grid, page_only=several or other_model) for grid in tables]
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
        grids.insert(0 if other_model else len(grids), _tensors(result))
    if result.pairing:
        grids += pairing.grids(result.pairing)
    return Summary(_setting(result), grids, result.verdict, _headline(result), _statements(result))


def _setting(result: Result) -> list[str]:
    recipe = result.recipe
    if result.data is None and result.runs:  # another model, whose reference decides the steps
        steps = len(result.runs["reference"].losses)
        rate = f" at rate {recipe.learning_rate:g}" if recipe else ""
        sides = (_ran(run) for run in result.runs.values() if run.version and run.losses)
        return ["; ".join([f"{steps:,} step{'s' * (steps != 1)}{rate}", *sides])]
    if recipe is None or result.data is None:
        return []
    port = result.runs.get("port")
    ran = [_ran(port)] if port and port.version and port.losses else []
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


def _ran(run: Run) -> str:
    return f"{run.name}: {run.version} on {run.device or 'a device that it does not show'}"


def _headline(result: Result) -> str:
    judged = (
        f" (judged as {result.judged_as})" if result.judged_as and result.verdict != "error" else ""
    )
    if where := result.first_divergence:
        case = f" of case {result.case}" if len(result.cases) > 1 else ""
        is_placed = result.location and result.fault_in != "update"
        place = f"the {result.fault_in}" if is_placed else where.quantity
        return f"mismatch at step {where.step}{case}, in {place}{judged}"
    if result.verdict != "match":
        return result.verdict + judged
    extent = f" through step {result.stopped_at_step:,}" if result.stopped_at_step else ""
    is_copied = result.pairing and result.pairing.copied_into
    return f"match{extent}{', from one start' * bool(is_copied)}{judged}"


def _statements(result: Result) -> list[tuple[str, str]]:
    said = _strength(result) if result.verdict == "match" else []
    said += explanation.of_place(result)
    said += [("", result.message)] if result.message else []
    if result.verdict == "mismatch":
        said += explanation.statements(result)
    elif result.verdict == "inconclusive" and (steps := result.power_through_step):
        stop = f"To stop there, give --steps {steps}, or steps={steps} in Python."
        said.append(("so far", f"The run matches through step {steps:,}. {stop}"))
    if result.verdict != "error":
        said += gates.statements(result)
    if result.verdict != "mismatch":  # whose table says so, and has more pressing things to say
        said += [("not judged", text) for text in unjudged(result)]
    if result.pairing and result.runs and result.verdict != "error":
        said += pairing.statements(result.pairing, names_strays=result.verdict == "mismatch")
    return [*said, ("rerun", result.reproduce)] if result.reproduce else said


def _strength(result: Result) -> list[tuple[str, str]]:
    """What a match is worth."""
    used, tensors = percent(result.tolerance_used), result.tensors
    still = [_still(tensor) for tensor in tensors if tensor.still_from]
    while_moving = " while a tensor moves" * bool(still)
    said = [
        ("", f"Every step is within its rounding budget, and uses at most {used} of it."),
        ("tensors", tally(result)),
        (
            "power",
            f"Updates wrong by {result.power:.1e} of their size would have been caught from any "
            f"step on{while_moving}, and by {result.power_from_start:.1e} from the first.",
        ),
    ]
    if still:
        names = listing(still, TENSORS_SHOWN)
        said.append(("still", f"{names}. With no visible update, a tensor must stay where it is."))
    if result.method:
        said.append(("how", METHODS[result.method]))
    elif (agreed := result.agree_through_step) < max(len(r.losses) for r in result.runs.values()):
        after = "After that this recipe amplifies their rounding, though every step is right."
        said.append(("drift", f"The runs agree through step {agreed}. {after}"))
    return said


def tally(match: Result) -> str:
    judged = sum(tensor.state == "right" for tensor in match.tensors)
    weakest = max(match.tensors, key=lambda tensor: tensor.power or 0)
    return f"{judged:,} of {len(match.tensors):,} judged. The weakest is {weakest.name}."


def unjudged(result: Result) -> Iterator[str]:
    if result.verdict == "match" and (last := result.stopped_at_step):
        yield f"Any step after {last:,}, where the runs were stopped. To go further, raise --steps."
    for reason in dict.fromkeys(tensor.reason for tensor in result.tensors if tensor.reason):
        names = (tensor.name for tensor in result.tensors if tensor.reason == reason)
        yield f"{listing(names, TENSORS_SHOWN)} ({reason})."


def _still(tensor: TensorState) -> str:
    return tensor.name + f" from step {tensor.still_from}" * (tensor.still_from != 1)


def _tensors(result: Result) -> Grid:
    gaps = [
        name
        for name in ("update_gap", "gradient_gap")
        if any(getattr(tensor, name) is not None for tensor in result.tensors)
    ]
    columns = ["distance", "budget", "power", *gaps]

    def row(tensor: TensorState) -> list[str]:
        figures = (getattr(tensor, name) for name in columns)
        state = "still" if tensor.state == "right" and tensor.still_from == 1 else tensor.state
        return [tensor.name, *("" if own is None else f"{own:.1e}" for own in figures), state]

    title = "Tensors, weakest first"
    if result.first_divergence:
        title = f"Tensors at step {result.first_divergence.step}, worst first"
    header = ["tensor", *(name.replace("_", " ") for name in columns), ""]
    return Grid(title, header, list(map(row, result.tensors)), terminal_rows=TENSORS_SHOWN)


def _losses(runs: dict[str, Run], wrong: int | None) -> Grid:
    """All steps of a short run. Of a long one the ends, and those near the first wrong one."""
    steps = max(len(run.losses) for run in runs.values())
    near = range(wrong - 1, wrong + 2) if wrong else ()
    ends = (
        range(1, steps + 1)
        if steps <= LOSSES_SHOWN
        else [*range(1, END_LOSSES + 1), *range(steps, steps - END_LOSSES, -1)]
    )

    def rows_of(chosen: Iterable[int]) -> list[list[str]]:
        rows, last = [], 0
        for step in sorted(step for step in {*chosen, *near} if 1 <= step <= steps):
            if step > last + 1:
                rows.append(["…", *("" for _ in runs)])
            losses = (
                _number(run.losses[step - 1], run) if step <= len(run.losses) else ""
                for run in runs.values()
            )
            rows.append([f"{'> ' * (step == wrong)}{step}", *losses])
            last = step
        return rows

    many = rows_of([*range(1, MOST_TABLE_ROWS // 2), *ends])
    return Grid("Loss before each update", ["step", *runs], rows_of(ends), page_rows=many)


def _finals(runs: dict[str, Run], result: Result) -> Grid:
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


def _cases(cases: list[Run]) -> Grid:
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


def _number(value: float | None, run: Run) -> str:
    return f"{value:#.{8 if run.dtype == 'float32' else 15}g}"
