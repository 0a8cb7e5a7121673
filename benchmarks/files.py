"""From a CSV file to a saved model and to predictions, beside Polars with scikit-learn or glum.

python -m benchmarks.files [ROWSxNUMBERS[+TEXTSxLEVELS] ...]
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.processes import python, side_by_side

SHAPES = ["400x30", "1000000x30", "10000000x30", "300000x4+4x300"]
ROWS_AT_ONCE = 500_000
READ = "import sys, polars as pl; table = pl.read_csv(sys.argv[1])"
MATRIX = f"{READ}; x = table.select(pl.selectors.numeric()).to_numpy()"
ONE_STEP = f"""{MATRIX}
import numpy as np
for block in np.array_split(x, len(x) // 8192 + 1):
    p = 1 / (1 + np.exp(-block @ np.full(x.shape[1], 0.01)))
    scaled = block * np.sqrt(p * (1 - p))[:, None]
    gradient, curvature = (p - block[:, -1]) @ block, scaled.T @ scaled
"""
SAVE = """
import pickle
pickle.dump(model, open(sys.argv[2], "wb"))
if sys.argv[3:]:
    p = model.predict_proba(x)[:, 1] if hasattr(model, "predict_proba") else model.predict(x)
    open(sys.argv[3], "w").write(str(np.log(np.where(y, p, 1 - p)).sum()))
"""
SCIKIT_LEARN = f"""{READ}
import numpy as np
from sklearn.linear_model import LogisticRegression
y, x = table["y"].to_numpy(), table.drop("y").to_numpy()
del table
model = LogisticRegression(alpha=0, solver="lbfgs").fit(x, y)
{SAVE}"""
GLUM = f"""{READ}
import numpy as np
from glum import GeneralizedLinearRegressor
# Its own reading of a Polars table fails on Polars 2's categories.
y, x = table["y"].to_numpy(), table.drop("y").cast({{pl.String: pl.Categorical}}).to_pandas()
model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True).fit(x, y)
{SAVE}"""
PREDICT = f"""{READ}
import pickle
p = pickle.load(open(sys.argv[2], "rb")).predict_proba(table.drop("y").to_numpy())[:, 1]
pl.DataFrame({{"probability": p, "class": (p >= 0.5).astype(int)}}).write_csv(sys.argv[3])
"""


def write_table(path: Path, n_rows: int, numbers: int, texts: int = 0, levels: int = 0) -> None:
    """Standardised numbers, on which `lbfgs` is at its fastest."""
    random = np.random.default_rng(0)
    weights, effects = random.normal(size=numbers), random.normal(0, 0.5, (texts, levels))
    with path.open("w") as file:
        for first in range(0, n_rows, ROWS_AT_ONCE):
            rows = min(ROWS_AT_ONCE, n_rows - first)
            values = random.standard_normal((rows, numbers), np.float32)
            table, logits = pl.DataFrame(values), values @ weights / numbers**0.5
            for number, own in enumerate(effects):
                codes = random.integers(levels, size=rows)
                table = table.with_columns(
                    ("level " + pl.Series(codes).cast(str)).alias(f"t{number}")
                )
                logits += own[codes]
            table = table.with_columns(y=(random.logistic(size=rows) < logits).astype(int))
            table.write_csv(file, include_header=first == 0, float_precision=6)


def measure(shape: str, folder: Path) -> None:
    data, model, pickled, out = (folder / name for name in ("data.csv", "model", "pickled", "out"))
    n_rows, *columns = map(int, re.split("[x+]", shape))
    write_table(data, n_rows, *columns)
    print(f"\n{shape}: a file of {data.stat().st_size / 1e6:,.1f} MB")
    peer, source = ("glum", GLUM) if columns[1:] else ("scikit-learn", SCIKIT_LEARN)
    commands: dict[str, list[object]] = {
        "`train`": ["-m", "lockstep", "train", data, "-o", model],
        f"Polars and {peer}": ["-c", source, data, pickled],
        "Polars, only reading": ["-c", READ, data],
        "… and making a NumPy matrix": ["-c", MATRIX, data],
        "… and one gradient and curvature": ["-c", ONE_STEP, data],
        "`predict`": ["-m", "lockstep", "predict", model, data, "-o", out],
    }
    if source is SCIKIT_LEARN:
        commands["Polars and `predict_proba`"] = ["-c", PREDICT, data, pickled, out]
    side_by_side(commands, rounds=1 if n_rows > 2_000_000 else 3, watch=True)
    python("-c", source, data, pickled, out)
    ours = json.loads(model.read_text())["about"]["log_likelihood"]
    print(f"Our log-likelihood, less that of {peer}: {ours - float(out.read_text()):.2g}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or SHAPES:
            measure(chosen, Path(scratch))
