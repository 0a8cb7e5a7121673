"""`lockstep train`: fit on one backend, and save the model."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from impl_numpy import model as arithmetic
from lockstep import progress
from lockstep.cases import case_under, problem_of, with_rate
from lockstep.commands.setting import backend_names, path_of
from lockstep.fitting import newton
from lockstep.fitting.engine import Engine
from lockstep.fitting.model import Model, logits_of
from lockstep.fitting.newton import Optimum, Surface
from lockstep.fitting.parts import own_part
from lockstep.fitting.results import LOGIT_BINS, Fit
from lockstep.fitting.solving import root_of_inverse
from lockstep.fitting.starting import engine_for
from lockstep.options import Options, refuse
from lockstep.reporting import deliver, reporting_errors
from lockstep.storage.files import PathLike, protect
from lockstep.tables import scaling
from lockstep.tables.coded import squares_of
from lockstep.tables.dataset import Dataset, Parts
from lockstep.tables.loading import read
from lockstep_spec import Array, InputError, Problem, Recipe

COMPILING_PAYS_FROM = 3e9  # rows × features × passes, which take about as long as compiling
ROW_OVERHEAD = 20  # the features that a row's exp and log are worth


@reporting_errors
def train(
    data: object,
    output: PathLike | None = None,
    *,
    backend: str = "numpy",
    report: PathLike | None = None,
    **options: Any,
) -> Fit:
    """Fit logistic regression to convergence, and save the model to `output` if that is given.

    Any of `lr`, `epochs`, `optimizer` and `batch_size` makes it follow that recipe instead. The
    other keywords are the command's options: see `lockstep.options.Options`.
    """
    settings = Options.of(options)
    backend_names([backend], settings)
    refuse({"steps": settings.running.steps}, "to train. Use --epochs")
    parts = Parts.of(data)
    protect([data], [output, report])
    with engine_for(backend, settings, may_cluster=True) as engine:
        dataset = _read(data, parts, settings, engine)
        fit = _fit(dataset, settings, engine)
        is_chief = engine.place[0] == 0
    words = map(str, parts.paths) if parts else [path_of(data)]
    fit = replace(fit, command=settings.command("train", *words, backend=backend, output=output))
    if not is_chief:
        return fit
    if output is not None:
        about = "converged", "log_likelihood", "accuracy", "l2", "recipe", "version", "dtype"
        listed = fit.to_json()
        fit.model.save(output, {"rows": fit.data.rows} | {k: listed[k] for k in about})
        fit = replace(fit, saved_to=os.fspath(output))
    return deliver(fit, report)


def _read(data: object, parts: Parts | None, options: Options, engine: Engine) -> Dataset:
    """This process's rows, in an array that may be changed, and without constant columns."""
    if engine.launched and isinstance(data, str | os.PathLike):
        parts = parts or Parts.of([data])
    dataset = read(own_part(parts, engine) if parts else data, options, engine.gather)
    if isinstance(data, Problem):
        dataset = replace(dataset, features=np.array(dataset.features, float))
    dataset = dataset.without(dataset.constant(engine.gather), "constant").without_row_counters()
    if not dataset.encoding.features:
        raise InputError(
            f"{dataset.source}: every feature is constant, so there is nothing to fit."
        )
    return dataset


def _fit(dataset: Dataset, options: Options, engine: Engine) -> Fit:
    recipe, given = options.recipe(), options.training
    follows_recipe = any((given.lr, given.epochs, given.optimizer, given.batch_size))
    if follows_recipe or not _is_plain_numpy(recipe, engine):
        dataset = dataset.dense()
    features, labels, names = dataset.features, dataset.labels, dataset.encoding.features
    n_rows, positives = engine.total(np.array([len(labels), labels.sum()]))
    surface = Surface(
        features,
        labels,
        [column.name for column in dataset.encoding.columns for _ in column.features],
        int(n_rows),
        recipe.l2,
        recipe.loss,
        engine.total,
        lambda own: max(engine.gather(own)),
    )
    means, spreads = np.zeros(len(names)), np.ones(len(names))
    if options.columns.standardize:
        means, spreads = scaling.standardize(features, engine.total)

    work = n_rows * (len(names) + ROW_OVERHEAD) * recipe.epochs
    if (
        follows_recipe
        and given.mode is None
        and engine.is_in_process
        and work > COMPILING_PAYS_FROM
    ):
        options = options.updated(mode="compiled")
    with np.errstate(all="ignore"):
        if follows_recipe:
            recipe, optimum = _follow_recipe(dataset, surface, options, engine)
        elif positives in (0, n_rows):
            raise InputError(f"{dataset.encoding.target!r} has only one class, so no fit exists.")
        else:
            means = means + scaling.centre(features, engine.total) * spreads
            optimum = _converge(surface, options.recipe(), engine)

        # The same model in the data's units: w / spread, and b − means·w / spread.
        def in_units(values: Array) -> Array:
            weights = (values[:-1].T / spreads).T
            return np.concatenate([weights, [values[-1] - means @ weights]])

        parameters, errors = in_units(optimum.parameters), None
        if optimum.converged and not recipe.l2 and recipe.loss == "cross-entropy":
            root_of_covariance = in_units(root_of_inverse(optimum.curvature))
            errors = np.linalg.norm(root_of_covariance, axis=1).tolist()
        odds = np.exp(parameters[:-1]).tolist()
        log_likelihood, right, histogram = _scores(surface, optimum.parameters)

    return Fit(
        coefficients=dict(zip(names, parameters[:-1].tolist(), strict=True)),
        intercept=float(parameters[-1]),
        log_likelihood=log_likelihood,
        accuracy=right / surface.n_rows,
        majority_accuracy=float(max(positives, n_rows - positives) / n_rows),
        converged=optimum.converged,
        standard_errors=errors and dict(zip(names, errors[:-1], strict=True)),
        intercept_standard_error=errors and errors[-1],
        odds_ratios=dict(zip(names, odds, strict=True)),
        steps=len(optimum.losses),
        recipe=recipe if follows_recipe else None,
        l2=recipe.l2,
        backend=engine.backend,
        version=engine.version,
        device=engine.device,
        dtype=recipe.dtype,
        data=replace(dataset.understood(), rows=surface.n_rows),
        command="",
        model=Model(dataset.encoding, parameters),
        spreads=None if errors else spreads * scaling.spreads_of(features, engine.total),
        losses=np.array(optimum.losses),
        histogram=histogram,
    )


def _is_plain_numpy(recipe: Recipe, engine: Engine) -> bool:
    """Its sums are the surface's own, which need no matrix for a text column."""
    return engine.is_in_process and (recipe.dtype, recipe.mode) == ("float64", "eager")


def _converge(surface: Surface, recipe: Recipe, engine: Engine) -> Optimum:
    if len(surface.names) > newton.MAX_FEATURES:
        raise InputError(
            f"{len(surface.names):,} features are past the limit of {newton.MAX_FEATURES:,} for a "
            "fit to convergence. Give a recipe, such as --optimizer adam --epochs 200."
        )
    sizes = surface.total(surface.over_rows(lambda rows: squares_of(surface.features[rows])))
    limits = np.finfo(recipe.dtype)
    if not (in_range := (limits.tiny < sizes) & (sizes < limits.max)).all():
        name = surface.names[int(np.argmin(in_range))]
        raise InputError(
            f"The numbers in {name!r} are too large or small for {recipe.dtype}. Rescale it."
        )
    with progress.task("fitting"):
        if _is_plain_numpy(recipe, engine):
            return newton.minimise(surface, surface.sums, "float64")
        if recipe.dtype != "float64" and not recipe.l2:
            # In float32 the gradient vanishes long before separable data shows itself.
            newton.minimise(surface, surface.sums, "float64")
        problem = problem_of(
            np.asarray(surface.features), surface.labels, np.zeros(len(sizes) + 1), recipe.dtype
        )
        return newton.minimise(surface, engine.bind(problem, recipe, surface.n_rows), recipe.dtype)


def _follow_recipe(
    dataset: Dataset, surface: Surface, options: Options, engine: Engine
) -> tuple[Recipe, Optimum]:
    case = case_under(options, "data", dataset.problem(), recorded=False)
    case = with_rate(case, min(engine.gather(case.recipe.learning_rate)))
    losses, parameters = engine.follow(case, case.recipe.steps(surface.n_rows))
    if not np.isfinite(parameters).all():
        raise InputError("Training overflowed. Lower --lr, or use --standardize.")
    return case.recipe, newton.assess(surface, parameters, case.recipe.dtype, losses.tolist())


def _scores(surface: Surface, parameters: Array) -> tuple[float, float, Array]:
    """The log-likelihood, the number of rows classed rightly, and `Fit.histogram`."""
    width, bins = LOGIT_BINS[1] - LOGIT_BINS[0], len(LOGIT_BINS) - 1

    def of_block(rows: slice) -> Array:
        labels = surface.labels[rows]
        logits = logits_of(surface.features[rows], parameters)
        losses, residuals = arithmetic.cross_entropy(logits, labels)
        probabilities = residuals + labels
        places = ((logits - LOGIT_BINS[0]) / width).clip(0, bins - 1).astype(int)
        counts = (np.bincount(places, own, bins) for own in (1 - labels, labels, probabilities))
        return np.hstack([losses.sum(), ((probabilities >= 0.5) == labels).sum(), *counts])

    totals = surface.total(surface.over_rows(of_block))
    return -float(totals[0]), float(totals[1]), totals[2:].reshape(-1, bins)
