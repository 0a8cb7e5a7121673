"""Data-parallel runs give the single-process result."""

import ipaddress
from itertools import product

import numpy as np
import psutil
import pytest

from lockstep import Recipe
from lockstep.cases import example
from lockstep.checking.logistic.examination import observe
from lockstep.checking.logistic.summing_up import compare_sides

pytestmark = pytest.mark.slow

TEAMS = list(product(["tf", "torch"], ["cpu", "gpu"], [2, 3, 4]))


@pytest.fixture(scope="module", params=TEAMS, ids=lambda team: "-".join(map(str, team)))
def team(request, side_on, placed, launch):
    """A side, and its number of workers."""
    backend, device, workers = request.param
    side_on(backend, device)  # skips at once where there is no GPU at all
    with launch() as launcher:
        yield placed(launcher.backend(backend, workers), device, workers), workers


def test_example_follows_the_exact_trajectory(team, exact):
    side, workers = team
    run = observe(side, example(Recipe(workers=workers)))
    assert (run.error, run.replicas_part_at) == (None, None)
    assert np.abs(run.table - exact).max() < 1e-12


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize(
    ("loss", "shuffle_seed"), [("cross-entropy", None), ("cross-entropy", 1), ("squared", 1)]
)
def test_unequal_and_empty_shards(team, side_on, dtype, optimizer, loss, shuffle_seed):
    side, workers = team  # the last batch has one row, so all workers but one have none
    recipe = Recipe(0.3, 2, dtype, loss, optimizer, 4, shuffle_seed, 0.02, workers=workers)
    result = compare_sides([side, side_on("numpy", "cpu")], example(recipe))
    assert result.verdict == "match", result.message


def test_compiled(team):
    side, workers = team
    recipe = Recipe(0.3, 2, batch_size=4, mode="compiled", workers=workers)
    result = compare_sides([side], example(recipe))
    assert result.verdict == "match", result.message


def test_workers_listen_on_loopback_only(team):
    side, _ = team
    sockets = [s for p in side.processes for s in psutil.Process(p.pid).net_connections()]
    listening = [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN]
    assert all(ipaddress.ip_address(address).is_loopback for address in listening), listening
    assert bool(listening) == (side.name == "torch")  # Gloo does listen, so this can see sockets
