"""Separately launched processes reach the single-process fit.

Both engines then listen on every interface, so these run in a private network namespace. Where
none can be made, LOCKSTEP_TEST_OPEN_PORTS=1 runs them on this machine's own network.
"""

import json
import shlex
import sys

import numpy as np
import polars as pl
import pytest

import lockstep

pytestmark = pytest.mark.slow


def launch(backend, rank, arguments):
    if backend == "torch":
        torchrun = (
            f"torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr 127.0.0.1 "
            "--master-port 29517"
        )
        return f"GLOO_SOCKET_IFNAME=lo {sys.executable} -m {torchrun} -m lockstep {arguments}"
    config = {
        "cluster": {"worker": ["127.0.0.1:29518", "127.0.0.1:29519"]},
        "task": {"type": "worker", "index": rank},
    }
    return f"TF_CONFIG={shlex.quote(json.dumps(config))} {sys.executable} -m lockstep {arguments}"


@pytest.mark.parametrize("backend", ["torch", "tf"])
@pytest.mark.parametrize(
    ("files", "options"),
    [
        pytest.param(["part-0.parquet", "part-1.parquet"], {}, id="own-files"),
        pytest.param(
            ["'part-*.parquet'"] * 2,
            {"optimizer": "adam", "lr": 0.1, "epochs": 2, "batch-size": 70, "shuffle-seed": 1},
            id="shared-disk",
        ),
        pytest.param(["part-0.parquet"] * 2, {"l2": 0.1}, id="one-idle"),
    ],
)
def test_two_processes(run_privately, table, tmp_path, backend, files, options):
    # One level is in the second file only, and one column is constant in each but not in both.
    rows = np.arange(300)
    town = np.take(["Bath", "York", "Ayr"], rows % np.where(rows < 110, 2, 3))
    frame = pl.DataFrame(
        {"a": table[0][:, 0], "town": town, "late": (rows >= 110) * 1, "y": table[1]}
    )
    frame[:110].write_parquet(tmp_path / "part-0.parquet")
    frame[110:].write_parquet(tmp_path / "part-1.parquet")
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    first, second = (
        launch(
            backend,
            rank,
            f"train {own} -o model-{rank}.json --backend {backend} --device cpu --standardize "
            f"--timeout 90 {flags}",
        )
        for rank, own in enumerate(files)
    )
    run_privately(f"{first} & {second} && wait $!")

    whole = frame[:110] if files == ["part-0.parquet"] * 2 else frame
    expected = lockstep.train(
        whole, standardize=True, **{k.replace("-", "_"): v for k, v in options.items()}
    )
    assert [path.name for path in tmp_path.glob("model-*")] == ["model-0.json"]
    assert json.loads((tmp_path / "model-0.json").read_text())["coefficients"] == pytest.approx(
        expected.coefficients, rel=1e-9
    )
