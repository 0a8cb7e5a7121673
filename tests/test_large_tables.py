"""What is done in blocks or on codes gives what the whole, dense table would."""

import pickle

import numpy as np
import polars as pl
import pytest

import lockstep
from lockstep import InputError
from lockstep.fitting import blocks, solving, spool
from lockstep.tables import dataset, delimited


@pytest.fixture(scope="module")
def shops():
    """Text columns between numeric ones, of which one is constant and one has a large offset."""
    random, n_rows = np.random.default_rng(0), 3000
    town, kind = random.integers(12, size=n_rows), random.integers(5, size=n_rows)
    size, year = random.normal(size=n_rows), random.integers(1990, 2020, n_rows)
    logits = size + np.sin(town) - kind / 3 + (year - 2000) / 20
    return pl.DataFrame({
        "size": size,
        "town": [f"town {own}" for own in town],
        "always": 1.5,
        "year": year,
        "kind": [f"kind {own}" for own in kind],
        "sold": (random.logistic(size=n_rows) < logits).astype(int),
    })  # fmt: skip


@pytest.mark.parametrize(
    "options", [{}, {"l2": 0.01}, {"l2": 0.01, "standardize": True}, {"loss": "squared"}], ids=str
)
def test_text_columns_fit_as_their_one_hot_columns_do(shops, monkeypatch, options):
    dummies = shops.to_dummies(["town", "kind"], separator="=").drop("town=town 0", "kind=kind 0")
    expected = lockstep.train(dummies, **options)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", (64, 64))
    fit = lockstep.train(shops, **options)
    assert fit.converged
    assert fit.coefficients == pytest.approx(expected.coefficients, rel=1e-7)
    assert fit.intercept == pytest.approx(expected.intercept, rel=1e-7)
    assert (fit.standard_errors or {}) == pytest.approx(expected.standard_errors or {}, rel=1e-6)
    assert fit.histogram == pytest.approx(expected.histogram)
    assert lockstep.predict(fit, shops).probabilities == pytest.approx(
        lockstep.predict(expected, dummies).probabilities
    )


@pytest.mark.parametrize("width", [1, solving.SMALL + 1, 3 * solving.SMALL])
def test_a_root_by_halves_gives_the_inverse_whatever_the_units(width):
    random = np.random.default_rng(0)
    rows, units = random.normal(size=(2 * width, width)), 10 ** random.uniform(-8, 8, width)
    root = solving.root_of_inverse((rows * units).T @ (rows * units)) * units[:, None]
    assert root @ root.T == pytest.approx(np.linalg.inv(rows.T @ rows), abs=1e-12)


def test_only_a_matrix_that_is_really_made_counts_against_the_limit(shops, monkeypatch):
    monkeypatch.setattr(dataset, "MAX_VALUES", 6 * len(shops))
    assert lockstep.train(shops).converged
    with pytest.raises(InputError, match="past the limit"):
        lockstep.train(shops, epochs=1)


def test_a_text_column_that_repeats_another_is_collinear(shops):
    repeated = shops.select(pl.col("kind").str.to_uppercase().alias("sort"), pl.all())
    with pytest.raises(InputError, match="collinear, so no single fit exists: sort, kind\\."):
        lockstep.train(repeated)


@pytest.fixture
def in_small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 20_000)
    monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", 10_000)


def test_predictions_in_blocks_are_those_of_the_whole(shops, tmp_path, request):
    fit, data = lockstep.train(shops), tmp_path / "shops.csv"
    gaps = pl.when(pl.int_range(pl.len()) % 400 > 0).then("size")
    shops.with_columns(gaps).write_csv(data)
    how = {"keep": "town", "drop_missing": True}
    whole = lockstep.predict(fit, data, tmp_path / "whole.csv", **how)
    request.getfixturevalue("in_small_blocks")
    parts = lockstep.predict(fit, data, tmp_path / "parts.csv", **how)
    assert len(list(parts.blocks)) > len(list(whole.blocks))
    assert pl.read_csv(tmp_path / "parts.csv")["class"].equals(
        pl.read_csv(tmp_path / "whole.csv")["class"]
    )
    assert (parts.data, parts.accuracy, parts.kept) == (whole.data, whole.accuracy, whole.kept)
    assert parts.log_loss == pytest.approx(whole.log_loss)
    assert "Dropped 8 row(s)" in parts.data.notes[0]
    assert pickle.loads(pickle.dumps(parts)).probabilities == pytest.approx(whole.probabilities)


@pytest.mark.usefixtures("in_small_blocks")
def test_a_bad_last_row_leaves_the_earlier_output_alone(shops, tmp_path):
    data, output = tmp_path / "shops.csv", tmp_path / "out.csv"
    data.write_text(shops.write_csv() + "0.5,nowhere,1.5,2000,kind 1,1\n")
    output.write_text("earlier")
    with pytest.raises(InputError, match="line 3002, column 'town'"):
        lockstep.predict(lockstep.train(shops), data, output)
    assert output.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "shops.csv"]
