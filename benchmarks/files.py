"""From a CSV file to a saved model and to predictions, beside pandas and scikit-learn.

python -m benchmarks.files [ROWS ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.processes import python, side_by_side
from lockstep.cases import generated

FEATURES = 50
SOLVERS = ("lbfgs", "newton-cholesky")  # liblinear, sag and saga are far slower at these shapes
TRAIN = """
import pickle, sys, numpy as np, pandas as pd
from sklearn.linear_model import LogisticRegression
table = pd.read_csv(sys.argv[1])
y, x = table.pop("y").to_numpy(), table.to_numpy()
model = LogisticRegression(C=np.inf, solver=sys.argv[2]).fit(x, y)
z = model.decision_function(x) if len(sys.argv) > 4 else None
pickle.dump(model, open(sys.argv[3], "wb"))
if z is not None:
    open(sys.argv[4], "w").write(str((y * z - np.logaddexp(0, z)).sum()))
"""
PREDICT = """
import pickle, sys, pandas as pd, polars as pl
x = pd.read_csv(sys.argv[1]).drop(columns="y").to_numpy()
p = pickle.load(open(sys.argv[2], "rb")).predict_proba(x)[:, 1]
pl.DataFrame({"probability": p, "class": (p >= 0.5).astype(int)}).write_csv(sys.argv[3])
"""


def measure(n_rows: int, scaled: bool, folder: Path) -> None:
    data, model, peer, out = (
        folder / name for name in ("data.csv", "model.json", "peer.pickle", "out")
    )
    problem = generated(n_rows, FEATURES, "float32")
    units = np.float32(1) if scaled else np.logspace(-1, 2, FEATURES, dtype=np.float32)
    table = pl.DataFrame(problem.features * units).with_columns(y=problem.labels.astype(int))
    table.write_csv(data, float_precision=6)
    del problem, table
    kind = "standardised" if scaled else "scales from 0.1 to 100"
    print(f"\n{n_rows:,} rows, {kind}: a file of {data.stat().st_size / 1e6:,.1f} MB")
    train = ["-m", "lockstep", "train", data, "-o", model]
    side_by_side(
        {
            "`train`": train,
            **{f"pandas and {solver}": ["-c", TRAIN, data, solver, peer] for solver in SOLVERS},
            "`predict`": ["-m", "lockstep", "predict", model, data, "-o", out],
            "pandas and `predict_proba`": ["-c", PREDICT, data, peer, out],
        },
        rounds=1 if n_rows > 2_000_000 else 3,
    )
    peak = python(*train, watch=True).megabytes
    print(
        f"Peak memory of train: {peak:,.0f} MB, {peak * 1e6 / (8 * n_rows * FEATURES):.2f} "
        "times the matrix"
    )
    python("-c", TRAIN, data, SOLVERS[0], peer, out)
    ours = json.loads(model.read_text())["about"]["log_likelihood"]
    print(f"Log-likelihood, ours less that of {SOLVERS[0]}: {ours - float(out.read_text()):.2g}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sizes = [(400, False), (1_000_000, False), (1_000_000, True)]
        for rows, scaled in [(int(rows), True) for rows in sys.argv[1:]] or sizes:
            measure(rows, scaled, Path(scratch))
