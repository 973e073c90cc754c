"""The page on extending, and what it promises."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import bistable as package
from bistable import load_run
from tests.support import QUIET, ROOT, TINY, mentions, metrics_by_job, summary_of

PAGE = (ROOT / "docs/extending.md").read_text()
FILES = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE, re.S))
[COMMAND] = re.findall(r"```bash\n(.*?)```", PAGE, re.S)

# The real command, killed in the 15th and then in the 23rd step of a launch.
KILLER = """
import os, signal
from bistable.cli import main
from bistable.cli.job import running
from bistable import Solver

step, calls = Solver.step_along, iter(range(1, 10**6))
for count in (15, 23):
    if not os.fork():
        Solver.step_along = lambda *a: os.kill(os.getpid(), 9) if next(calls) == count else step(*a)
        main.main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_the_page_uses_public_names_alone():
    code = "".join(FILES.values())
    imported = ", ".join(re.findall(r"from bistable import (.*)", code)).split(", ")
    assert len(FILES) == 5 and max(text.count("\n") for text in FILES.values()) <= 30
    assert {*imported, *re.findall(r"bistable\.(\w+)", code)} <= set(package.__all__)


@pytest.mark.slow
def test_the_page_runs_and_survives_being_killed(bistable, report, module):
    for name, text in FILES.items():
        module(name, text)
    arguments = [*shlex.split(COMMAND.replace("\\\n", ""))[1:], "logger=none"]
    killed = [*arguments, "hydra.sweep.dir=killed", "report=false"]
    done = subprocess.run([sys.executable, "-c", KILLER, *killed], capture_output=True, text=True)
    assert done.stdout.split() == ["-9", "-9"], done.stderr
    bistable(*killed)
    outcome = bistable(*arguments)
    assert len(metrics_by_job("mine")) == 2 and metrics_by_job("killed") == metrics_by_job("mine")

    assert "mine/movement.png" in outcome.out and "x_norm" in outcome.out
    assert "x_norm_interval" in pd.read_csv("mine/results.csv")
    assert "killed/movement.png" in report("killed").out
    job = Path("mine/solver.memory=0.9")
    summary, metrics = summary_of(job), load_run(job)
    assert (summary["solver"], summary["status"]) == ("Averaged", "finished")
    below = metrics.groupby("k")["val_loss"].mean().loc[lambda loss: loss < 1.9]
    assert summary["stopped_early"] and summary["k"] == below.index[1] == below.index[-1]
    last = metrics[metrics["k"] == summary["k"]]
    x = torch.load(job / "checkpoints/last.ckpt", weights_only=True)["x"]["trust"]
    assert last["x_norm"].tolist() == pytest.approx(x[::4].norm(dim=1).tolist())
    assert last["auroc"].mean() > 0.5 and last["test_likelihood"].between(0.1, 1).all()


MOMENTUM = """
    import bistable
    from helper import KEEP

    class Heavy(bistable.TSGD):
        previous = None

        def step_along(self, gradient, lr):
            self.previous = bistable.added(gradient, self.previous or gradient, KEEP)
            super().step_along(self.previous, lr)
"""
HEAVY = [*TINY, "solver._target_=mine.Heavy", "T=2", "eval_every=2"]


@pytest.mark.slow
def test_a_longer_job_continues_with_the_solvers_attributes(bistable, module):
    module("helper", "KEEP = 0.9")
    module("mine", MOMENTUM)
    bistable("-m", *HEAVY, "K=3,8", "hydra.sweep.dir=out")
    bistable(*HEAVY, "K=8", "hydra.run.dir=alone")
    assert summary_of("out/K=8")["continued_from"] == "K=3"
    assert metrics_by_job("out")["K=8"] == Path("alone/metrics.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            "lr *= next(vars(self).setdefault('signs', cycle([1, 1, -1])))",
            "solver.signs",
        ),
        ("lr *= torch.rand(()).item() + np.random.rand()", "global generator"),
    ],
)
def test_state_out_of_reach_is_named_and_changes_no_number(bistable, module, body, said):
    module(
        "mine",
        f"""
        import bistable, torch, numpy as np
        from itertools import cycle

        class Heavy(bistable.TSGD):
            def step_along(self, gradient, lr):
                {body}
                super().step_along(gradient, lr)
        """,
    )
    assert said in bistable("-m", *HEAVY, "K=2,5", "hydra.sweep.dir=out").err
    bistable(*HEAVY, "K=5", "hydra.run.dir=alone")
    assert metrics_by_job("out")["K=5"] == Path("alone/metrics.csv").read_text()


def test_a_solver_that_is_given_K_starts_afresh(bistable, module):
    module(
        "mine",
        """
        import bistable

        class Heavy(bistable.TSGD):
            def __init__(self, K, **options):
                super().__init__(**options)
        """,
    )
    bistable("-m", *HEAVY, "K=1,2", "hydra.sweep.dir=out")
    assert "continued_from" not in summary_of("out/K=2")


@pytest.mark.slow
def test_edited_code_is_noticed(bistable, module):
    crash = MOMENTUM + "            assert self.k < 5\n"
    helper = "KEEP = {}"
    module("helper", helper.format(0.9))
    module("mine", crash)
    bistable("-m", *HEAVY, "K=2,6", "hydra.sweep.dir=out", fails=True)

    module("helper", helper.format(0.5))
    outcome = bistable("-m", *HEAVY, "K=2,3", "hydra.sweep.dir=out", fails=True)
    assert mentions(outcome.err, "mine.Heavy", "edited") and "accept_edits=true" in outcome.err
    assert not Path("out/K=3").exists()
    outcome = bistable("-m", *HEAVY, "K=2,3", "accept_edits=true", "hydra.sweep.dir=out")
    assert mentions(outcome.err, "k = 2", "other code")
    assert mentions(outcome.err, "K=2", "other code")
    assert "continued_from" not in summary_of("out/K=3")

    module("mine", MOMENTUM)
    said = bistable("-m", *HEAVY, "K=6", "hydra.sweep.dir=out").err
    assert mentions(said, "mine.Heavy", "edited")
    assert "edited" in summary_of("out/K=6")["warnings"][0]


@pytest.mark.slow
def test_solvers_go_by_their_own_names(bistable, module):
    module(
        "mine", "import bistable\nclass Heavy(bistable.TSGD): pass\nclass B(Heavy): name = 'myB'"
    )
    solvers = "solver._target_=mine.Heavy,mine.B,bistable.UD"
    bistable("-m", *TINY, solvers, "T=1", "K=1", "report=true", "hydra.sweep.dir=out")
    table = pd.read_csv("out/results.csv")
    assert table["solver"].tolist() == ["Heavy", "myB", "ud"] and "solver._target_" in table
    assert '"myB"' in Path("out/report.html").read_text()


@pytest.mark.slow
def test_any_weights_can_clean(bistable, module):
    module("my_problem", FILES["my_problem"])
    data = (
        "data=logistic data.signal=20 data.noise=0.4 data.n_train=100 data.n_val=100 model=linear"
    )
    own = "problem._target_=my_problem.Trust K=30 repeats=1"
    bistable("experiment=clean", *QUIET, *data.split(), *own.split(), "hydra.run.dir=out")
    assert pd.read_csv("out/comparison.csv")["auroc"][0] > 0.8


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("+measurements.m._target_=mine.per_replica", "one value for each repeat"),
        ("+measurements.m._target_=mine.taken", "'gap', which is taken"),
        ("solver._target_=mine.Idle", "took 0 steps"),
        ("+callbacks.c._target_=mine.Plain", "is not a Callback"),
        ("figure=mine.absent", "figure=mine.absent cannot be loaded"),
    ],
)
def test_mistakes_in_extensions_are_named(bistable, module, setting, message):
    module(
        "mine",
        """
        import bistable
        def per_replica(solver): return {"m": solver.x["logits"][:, 0]}
        def taken(solver): return {"gap": [0, 0]}
        class Idle(bistable.BilevelSolver):
            def training_step(self, k): pass
        class Plain: pass
        """,
    )
    assert message in bistable(*TINY, "K=2", "T=1", setting, fails=True).err


@pytest.mark.slow
def test_a_folder_cannot_have_its_own_figure_code_run(bistable, report, module, monkeypatch):
    module("my_figure", "def draw(sweep): return 1 / 0")
    run = [*TINY, "K=1", "T=1", "figure=my_figure.draw", "report=true", "hydra.run.dir=out"]
    assert "figure=my_figure.draw failed: ZeroDivisionError" in bistable(*run).err
    Path("out/my_figure.py").write_text("open('ran', 'w')")
    del sys.modules["my_figure"]
    monkeypatch.chdir("out")
    monkeypatch.setattr(sys, "path", [p for p in sys.path if p != str(Path.cwd().parent)])
    outcome = report(".")
    assert outcome.code == 0 and "curves.png" in outcome.out and not Path("ran").exists()
