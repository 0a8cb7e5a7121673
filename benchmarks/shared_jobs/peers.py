"""One peer's verdicts on one model's ports, as JSON. It runs in the peers' own environment.

python -m benchmarks.shared_jobs.peers PEER MODEL TASK

Each gets the tightest tolerance at which it passes all of that model's correct ports.
"""

import json
import os
import sys
from functools import cache
from pathlib import Path

import torch

from benchmarks.shared_jobs import job

MODULE = "benchmarks.shared_jobs.peers"
TOLERANCES = [(10.0**-power, 10.0 ** -(power + 1)) for power in (6, 5, 4, 3, 2)]  # rtol, atol
PLANS = {
    None: {},
    "not-divided": {"scale_accumulated_loss": False, "use_explicit_loss_accounting": False},
    "mean-of-means": {"use_explicit_loss_accounting": False},
    "scheduler-per-micro-batch": {"scheduler_step_per_microbatch": True},
    "clip-per-micro-batch": {"clip_per_microbatch": True},
    "step-per-micro-batch": {"optimizer_step_per_microbatch": True},
    "last-micro-batch-lost": {"omit_final_microbatch": True},
}
"""TrainParity accumulates in a loop of its own, so it sees only what these options can say."""
OUTCOMES = {"PASS": "match", "FAIL": "mismatch", "ABSTAIN": "inconclusive", "ERROR": "error"}


def pytest_torch(model, task, number, fault, rtol, atol):
    import pytest_torch as peer

    def make_setup():
        run = job.build(model, task)
        setup = peer.TrainingSetup(run.model, run.optimizer, run.scheduler)
        setup.run = run
        return setup

    def make_step(count):
        own = fault if count > 1 else None
        return lambda s, batch: job.micro_step(s.run, batch, s.step_index % count, count, own)

    try:
        if task == "accumulate":
            peer.assert_accumulation_equivalent(
                make_setup,
                job.batch,
                make_step,
                accumulation_steps=number,
                cycles=job.STEPS,
                rtol=rtol,
                atol=atol,
            )
        else:
            peer.assert_resume_equivalent(
                make_setup,
                job.batch,
                lambda setup, batch: job.train_step(setup.run),
                steps=job.STEPS,
                resume_at=number,
                save=lambda setup, path: job.save(setup.run, path),
                load=lambda setup, path: job.load(setup.run, path, fault),
                rtol=rtol,
                atol=atol,
            )
    except AssertionError:
        return "mismatch"
    return "match"


class Accumulation:
    equivalence = "the mean over all tags of one batch"

    def build(self, seed, device):
        return job.build(os.environ["JOB_MODEL"], "accumulate")

    def batch(self, device):
        return job.batch(0)

    def loss(self, state, batch):
        from trainparity.api import LossAccounting

        total, count = job.summed_loss(state.model, *batch[:2]), int((batch[1] >= 0).sum())
        return LossAccounting(total / count, total, count)


class Resume:
    name, total_step = "resume", job.STEPS

    @property
    def split_step(self):
        return int(os.environ["JOB_SPLIT"])

    def command(self, plan):
        steps = plan.end_step - (self.split_step if plan.resume_from else 0)
        given = plan.run_dir, steps, plan.resume_from or ""
        return [sys.executable, "-m", MODULE, "train", *map(str, given)]

    def checkpoint_path(self, run_dir):
        return run_dir / "checkpoint.pt"

    def observe_checkpoint(self, path):
        saved = torch.load(path)
        optimizer = {str(k): own for k, own in saved["optimizer"]["state"].items()}
        return saved | {"optimizer": optimizer}


def train(folder, steps, checkpoint):
    run = job.build(os.environ["JOB_MODEL"], "resume")
    if checkpoint:
        job.load(run, checkpoint, os.environ["JOB_FAULT"])
    for _ in range(int(steps)):
        job.train_step(run)
    Path(folder).mkdir(parents=True, exist_ok=True)
    job.save(run, Path(folder, "checkpoint.pt"))


def trainparity(model, task, number, fault, rtol, atol):
    from trainparity import api

    os.environ.update(JOB_MODEL=model, JOB_SPLIT=str(number), JOB_FAULT=fault or "")
    comparison = api.ToleranceComparison(rtol=rtol, atol=atol)
    if task == "resume":
        result = api.check_resume(f"{MODULE}:Resume", comparison=comparison)
    elif fault in PLANS:
        plan = api.AccumulationExecutionPlan(number, clip_grad_norm=job.CLIP, **PLANS[fault])
        result = api.check_accumulation(
            f"{MODULE}:Accumulation", candidate=plan, comparison=comparison
        )
    else:
        return "cannot be run"
    return OUTCOMES[result.outcome.name]


def main(peer, model, task):
    check = cache({"pytest-torch": pytest_torch, "TrainParity": trainparity}[peer])
    for tolerance in TOLERANCES:
        if all(check(model, task, n, None, *tolerance) == "match" for n in job.CORRECT[task]):
            break
    correct = [check(model, task, number, None, *tolerance) for number in job.CORRECT[task]]
    faulty = [check(model, task, job.FAULTY[task], fault, *tolerance) for fault in job.FAULTS[task]]
    print(json.dumps({"verdicts": correct + faulty, "tolerance": tolerance}))


if __name__ == "__main__":
    if sys.argv[1] == "train":
        train(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
