"""Schedules and epochs on the command line, in sweeps and in reports."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest

from bistable import InputError, Sweep, run
from bistable.cli.sweep import plan
from bistable.report.series import series
from bistable.runs.summary import Manifest
from tests.support import QUIET, TINY, mentions, metrics_by_job, solver_for, summary_of

POLYNOMIAL = "torch.optim.lr_scheduler.PolynomialLR"


@pytest.mark.slow
def test_a_job_with_a_schedule_continues_no_shorter_one(bistable):
    recipe = ["T=2", "inner.schedule=cosine", "outer.clip=1", "eval_every=1"]
    recipe += ["optimizer.momentum=0.9", "optimizer.nesterov=true"]
    bistable("-m", *TINY, *recipe, "K=2,4", "hydra.sweep.dir=out")
    assert "continued_from" not in summary_of("out/K=4")
    expected = [0.01 * (1 + math.cos(math.pi * n / 8)) / 2 for n in (1, 3, 5, 7)]
    assert pd.read_csv("out/K=4/steps.csv")["inner_lr"].tolist() == pytest.approx(expected)
    jobs = [plan.Job(name, job) for name, job in Manifest.read(Path("out")).jobs.items()]
    assert len(plan.waves(jobs)) == 1


@pytest.mark.slow
def test_a_report_draws_each_length_of_a_schedule_against_epochs(bistable, report):
    schedules = f"inner.schedule=cosine,{{_target_:{POLYNOMIAL}}}"
    bistable("-m", *TINY, "T=3", schedules, "K=5,10", "hydra.sweep.dir=out")
    ends = sorted(line.x[-1] for line in series(Sweep("out"), "epoch", "val_loss"))
    assert ends == [2, 2, 4, 4]

    # One job is made to look as those of earlier releases do.
    timing = min(Path("out").glob("*/timing.csv"))
    pd.read_csv(timing).drop(columns="epoch").to_csv(timing, index=False)
    outcome = report("out", "--x", "epoch")
    assert outcome.code == 0 and mentions(outcome.out + outcome.err, "epoch", "K=")
    assert '<option value="epoch">epochs</option>' in Path("out/report.html").read_text()


@pytest.mark.slow
def test_a_named_scheduler_is_resumed_without_trust_and_other_code_is_not(bistable):
    named = [f"outer.schedule={{_target_:{POLYNOMIAL},power:2}}", "eval_every=1"]
    bistable("-m", *TINY, "T=1", *named, "K=2", "hydra.sweep.dir=out")
    bistable("--resume", "out", "K=4")
    longer = next(name for name in metrics_by_job("out") if "K=4" in name)
    expected = [5 * (1 - k / 4) ** 2 for k in range(4)]
    assert pd.read_csv(f"out/{longer}/steps.csv")["outer_lr"].tolist() == pytest.approx(expected)

    manifest = Path("out/sweep.json")
    content = json.loads(manifest.read_text())
    content["jobs"][longer]["config"]["outer"]["schedule"]["_target_"] = "builtins.print"
    manifest.write_text(json.dumps(content))
    assert "--trust-code" in bistable("--resume", "out", fails=True).err


@pytest.mark.slow
def test_an_optimizer_without_nesterov_can_replace_sgd(bistable):
    bistable(*TINY, "T=1", "K=1", "optimizer._target_=torch.optim.RMSprop", "hydra.run.dir=out")
    assert summary_of("out")["status"] == "finished"


@pytest.mark.slow
def test_the_theory_refuses_clipped_steps(bistable):
    options = "solver=sgd model=linear data=logistic data.n_train=20 K=4 repeats=2 inner.clip=0.1"
    options += " stability.neighbours=1 stability.orders=2 bounds.check=true hydra.run.dir=out"
    bistable(*QUIET, *options.split())
    assert mentions(Path("out/summary.json").read_text(), "momentum", "Adam", "clipping")
    assert "sgd_stability" not in Path("out/bounds.csv").read_text()


def test_a_run_is_planned_and_evaluated_in_epochs(bistable):
    # An epoch of 60 samples has 2.5 steps of 24.
    bistable(*TINY, "T=3", "epochs=3", "eval_epochs=1", "hydra.run.dir=out")
    timing = pd.read_csv("out/timing.csv")
    assert timing["k"].tolist() == [0, 3, 5, 8]
    assert timing["epoch"].tolist() == [0, 1.2, 2, 3.2]


def test_so_is_a_run_from_python(tmp_path):
    # An epoch of 30 samples has 5/6 of a step of 36.
    metrics = run(solver_for(T=9), tmp_path, epochs=6, eval_epochs=2)
    assert metrics["k"].tolist() == [0, 2, 4, 5]
    for length in {}, {"K": 5, "epochs": 6}:
        with pytest.raises(InputError, match=r"K .*epochs"):
            run(solver_for(), tmp_path, **length)


def test_epochs_are_not_rounded_up_for_floating_point(bistable):
    # 1.1 · 100 / 10 is 11.000000000000002.
    sizes = "data.n_train=100 data.n_val=8 data.n_test=8 model=linear repeats=1 inner.batch_size=10"
    bistable(*QUIET, *sizes.split(), "solver=baseline", "T=1", "epochs=1.1", "hydra.run.dir=out")
    assert summary_of("out")["K"] == 11
