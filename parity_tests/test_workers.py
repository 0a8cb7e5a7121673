"""Data-parallel runs give the single-process result."""

import ipaddress

import numpy as np
import psutil
import pytest

from lockstep import Recipe
from lockstep.cases import example
from lockstep.commands.compare import compare_sides
from lockstep.judging.examination import observe


@pytest.fixture(params=["tf-cpu", "torch-cpu", "tf-gpu", "torch-gpu"])
def team(request, side_on):
    return lambda workers: side_on(*request.param.split("-"), workers)


@pytest.mark.parametrize("workers", [2, 3, 4])
def test_example_follows_the_exact_trajectory(team, workers, exact):
    evidence, run = observe(team(workers), example(Recipe(workers=workers)))
    assert (run.error, run.replicas_part_at) == (None, None)
    assert np.abs(evidence.trace.table - exact).max() < 1e-12


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize(
    ("loss", "shuffle_seed"), [("cross-entropy", None), ("cross-entropy", 1), ("squared", 1)]
)
def test_unequal_and_empty_shards(team, side_on, dtype, optimizer, loss, shuffle_seed):
    # The last batch has one row, so two of the three workers have none.
    recipe = Recipe(0.3, 2, dtype, loss, optimizer, 4, shuffle_seed, 0.02, workers=3)
    result = compare_sides([team(3), side_on("numpy", "cpu")], example(recipe))
    assert result.verdict == "match", result


def test_compiled(team):
    result = compare_sides(
        [team(2)], example(Recipe(0.3, 2, batch_size=4, mode="compiled", workers=2))
    )
    assert result.verdict == "match", result


def test_workers_listen_on_loopback_only(team):
    side = team(2)
    sockets = [s for p in side.processes for s in psutil.Process(p.pid).net_connections()]
    listening = [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN]
    assert all(ipaddress.ip_address(address).is_loopback for address in listening), listening
    assert bool(listening) == (side.name == "torch")  # Gloo does listen, so this can see sockets
