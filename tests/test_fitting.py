"""`train` finds the maximum-likelihood fit or says why there is none, and `predict` applies it."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

import lockstep
from lockstep import InputError
from lockstep.cases import generated
from lockstep.fitting import newton


def parameters(fit):
    return [fit.intercept, *fit.coefficients.values()]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True},
        {"mode": "compiled"},
        {"backend": "tf", "workers": 2},
        {"backend": "torch", "workers": 2},
    ],
    ids=str,
)
def test_against_statsmodels(table, options):
    expected = sm.Logit(table[1], sm.add_constant(table[0])).fit(disp=False, tol=1e-12)
    fit = lockstep.train(table, **options)
    assert fit.converged
    assert parameters(fit) == pytest.approx(expected.params, rel=1e-9)
    assert [fit.intercept_standard_error, *fit.standard_errors.values()] == pytest.approx(
        expected.bse, rel=1e-6
    )
    assert fit.log_likelihood == pytest.approx(expected.llf, rel=1e-12)
    assert fit.odds_ratios["x2"] == pytest.approx(np.exp(expected.params[2]))


@pytest.mark.parametrize("l2", [0, 1e-3, 1])
def test_against_scikit_learn(table, l2):
    features, labels = table[0] / [1000, 1, 0.01], table[1]
    peer = LogisticRegression(alpha=l2 * len(labels), solver="newton-cholesky", tol=1e-12)
    peer.fit(features, labels)
    fit = lockstep.train((features, labels), l2=l2)
    assert parameters(fit) == pytest.approx([*peer.intercept_, *peer.coef_[0]], rel=1e-7)
    assert fit.accuracy == peer.score(features, labels)


def test_float32_offsets_and_outliers(table):
    features, labels = table
    expected = lockstep.train(table)
    assert parameters(lockstep.train(table, dtype="float32")) == pytest.approx(
        parameters(expected), rel=1e-4
    )
    shifted = lockstep.train((features + np.array([1.7e9, 0, 0]), labels))
    assert parameters(shifted)[1:] == pytest.approx(parameters(expected)[1:], rel=1e-7)
    far = lockstep.train((np.vstack([features, [1e12, 0, 0]]), np.append(labels, 1)))
    assert parameters(far) == pytest.approx(parameters(expected), rel=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rows", [300, 3], ids=["complete", "quasi"])
def test_separable_data_has_no_fit(table, tmp_path, rows, dtype):
    features, labels = table
    tell = labels * (np.cumsum(labels) <= rows)
    data, model = (np.column_stack([features, tell]), labels), tmp_path / "model.json"
    with pytest.raises(InputError, match=r"separable: x4.*--l2"):
        lockstep.train(data, model, dtype=dtype)
    assert not model.exists()
    assert lockstep.train(data, l2=1e-3, dtype=dtype).converged
    assert not lockstep.train(data, lr=1e4, epochs=200, standardize=True).converged


@pytest.mark.parametrize("rare", [[], [1, 2], [0, 8]], ids=["common", "unsampled", "sampled"])
def test_tall_data_starts_from_a_sample(rare):
    problem = generated(100_000, 2, "float64")
    features, labels = problem.features, problem.labels
    if rare:
        features[:, 1], labels[rare] = np.isin(np.arange(100_000), rare), [0, 1]
    expected = sm.Logit(labels, sm.add_constant(features)).fit(disp=False, tol=1e-12)
    assert parameters(lockstep.train(problem)) == pytest.approx(expected.params, rel=1e-8)


def test_collinear_columns_are_named(table):
    features, labels = table
    with pytest.raises(InputError, match=r"collinear.*: x1, x2, x4\."):
        lockstep.train((np.column_stack([features, features[:, 0] - 300 * features[:, 1]]), labels))


def test_converged_is_never_claimed_early(table, monkeypatch):
    assert not lockstep.train(table, epochs=50).converged
    long_enough = lockstep.train(table, epochs=1000, lr=2, standardize=True)
    assert long_enough.converged
    assert parameters(long_enough) == pytest.approx(parameters(lockstep.train(table)), rel=1e-6)
    monkeypatch.setattr(newton, "MAX_ITERATIONS", 2)
    assert not lockstep.train(table).converged


def test_a_recipe_is_followed_as_compare_follows_it(table):
    options = {"optimizer": "momentum", "batch_size": 50, "epochs": 3}
    run = lockstep.compare(table, backends="numpy", **options).runs["numpy"]
    assert parameters(lockstep.train(table, **options)) == [run.bias, *run.weights]


def test_a_model_predicts_the_same_on_every_backend(table_file, table, tmp_path):
    fit = lockstep.train(table_file, tmp_path / "model.json", backend="torch")
    expected = 1 / (1 + np.exp(-(table[0] @ parameters(fit)[1:] + fit.intercept)))
    for backend in "numpy", "tf", "torch":
        found = lockstep.predict(tmp_path / "model.json", table_file, backend=backend)
        assert found.probabilities == pytest.approx(expected, rel=1e-13)
        assert (found.accuracy, -300 * found.log_loss) == pytest.approx(
            (fit.accuracy, fit.log_likelihood)
        )


def test_first_format_predicts_by_name(run, root, write):
    done = run(
        "predict",
        root / "tests/fixtures/model-v1.json",
        write("new.csv", "Town;other;SIZE\nyork;x;2,5\nAyr;y;0\n"),
    )
    header, *rows = (line.split(",") for line in done.stdout.splitlines())
    stored = json.loads((root / "tests/fixtures/model-v1.json").read_text())
    logits = stored["intercept"] + np.array(
        [2.5 * stored["coefficients"]["size"] + stored["coefficients"]["town=York"], 0]
    )
    assert header == ["probability", "class"]
    assert [float(p) for p, _ in rows] == pytest.approx(1 / (1 + np.exp(-logits)))
    assert [name for _, name in rows] == ["yes" if z >= 0 else "no" for z in logits]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("size\n1\n", "'town'"),
        ("size,town\n1,Ayr\n2,Wick\n", "line 3.*'Wick'"),
        ("1,Ayr\n2,Ayr\n", "no header"),
    ],
)
def test_predict_names_what_is_wrong(root, write, content, said):
    with pytest.raises(InputError, match=said):
        lockstep.predict(root / "tests/fixtures/model-v1.json", write("new.csv", content))


@pytest.mark.parametrize("content", ["", "[]", '{"format": "lockstep-model", "format_version": 1}'])
def test_damaged_model(write, table_file, content):
    with pytest.raises(InputError, match=r"model\.json is"):
        lockstep.predict(write("model.json", content), table_file)


def test_headerless_columns_keep_their_meaning_without_the_target(table):
    fit = lockstep.train(np.column_stack(table[::-1]), target=1)
    assert lockstep.predict(fit, table[0]).probabilities == pytest.approx(
        lockstep.predict(lockstep.train(table), table[0]).probabilities
    )


@pytest.mark.parametrize(
    ("names", "written"), [(["=1+1", "@x"], {"'=1+1", "'@x"}), (["-1", "1"], {"-1", "1"})]
)
def test_formulas_stay_text(table, tmp_path, names, written):
    frame = pl.DataFrame({"x": table[0][:, 0], "y": np.take(names, table[1].astype(int))})
    lockstep.predict(lockstep.train(frame), frame, tmp_path / "out.csv")
    assert set(pl.read_csv(tmp_path / "out.csv", infer_schema=False)["class"]) == written


def test_a_private_file_stays_private(table, tmp_path):
    (model := tmp_path / "model.json").touch(0o600)
    lockstep.train(table, model)
    assert model.stat().st_mode & 0o777 == 0o600


def test_a_failed_write_keeps_the_old_file(table, tmp_path, monkeypatch):
    def full_disk(content, file, **how):
        file.write("{")
        raise OSError(28, "No space left on device")

    (model := tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(json, "dump", full_disk)
    with pytest.raises(InputError, match="No space"):
        lockstep.train(table, model)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
