"""`bistable --resume` and `bistable.resume`."""

import json
import math
import shlex
import shutil
from pathlib import Path

import pytest

import bistable as package
from bistable.core.signals import STOP
from bistable.solvers.tsgd import TSGD
from tests.support import QUIET, ROOT, mentions, metrics_by_job, solver_for, summary_of

TOY = [*QUIET, "data=logistic", "model=linear", "T=1", "repeats=2", "data.n_test=20"]
TOY += ["data.n_train=20", "data.n_val=20"]


@pytest.fixture
def interrupt(monkeypatch):
    """Asks once for a stop, in the second step of a job."""
    step, pending = TSGD.training_step, [True]

    def stopping(self, k):
        if k == 1 and pending:
            STOP.signal = pending.pop() and 2
        step(self, k)

    monkeypatch.setattr(TSGD, "training_step", stopping)
    yield
    STOP.signal = None


def advice(outcome):
    STOP.signal = None
    return shlex.split(outcome.err.split("To continue, run:\n")[1])[1:]


@pytest.mark.slow
@pytest.mark.parametrize("mode", [["hydra.run.dir"], ["-m", "seed=0,1", "hydra.sweep.dir"]])
def test_an_interruption_prints_the_command_that_continues_it(bistable, interrupt, mode):
    *launch, place = *TOY, "K=3", *mode
    launch.sort(key=lambda word: word != "-m")
    arguments = advice(bistable(*launch, f"{place}='a/cut, é'", fails=True))
    assert arguments == ["--resume", "a/cut, é"]
    bistable(*arguments)
    bistable(*launch, f"{place}=a/whole")
    tables = [sorted(Path("a", name).rglob("metrics.csv")) for name in ("cut, é", "whole")]
    assert [path.read_text() for path in tables[0]] == [path.read_text() for path in tables[1]]
    assert package.load_run("a/cut, é")["k"].max() == 3


def test_the_printed_command_trusts_what_the_user_has_asked_for(bistable, interrupt):
    logger = ["logger._target_=pytorch_lightning.loggers.logger.DummyLogger"]
    arguments = advice(bistable(*TOY, *logger, "K=3", "hydra.run.dir=out", fails=True))
    assert arguments == ["--resume", "out", "--trust-code"]
    bistable(*arguments)
    assert summary_of("out")["status"] == "finished"


@pytest.mark.slow
def test_values_are_added_to_a_sweep_as_if_it_had_been_launched_with_them(bistable):
    shutil.copy(ROOT / "examples/train.csv", "train.csv")
    table = "data=table data.train=train.csv data.label=species data.id=tag folds=0 repeats=1 T=1"
    base = [*QUIET, *table.split(), "model=linear"]
    bistable("-m", *base, "K=1", "hydra.sweep.dir=out")
    bistable("--resume", "out", "K=2")
    swept = package.resume("out", ["seed=range(2)", "pool=seed"])
    assert sorted(metrics_by_job("out")) == ["K=1,seed=1", "K=2", "K=2,seed=1", "job"]
    assert swept.results()["repeats_used"].tolist() == [2, 2]
    bistable(*base, "K=2", "seed=1", "hydra.run.dir=alone/job")  # whose seed also holds rows out
    assert metrics_by_job("out")["K=2,seed=1"] == metrics_by_job("alone")["job"]
    first, *later = json.loads(Path("out/sweep.json").read_text())["commands"]
    assert "data=table" in first and len(later) == 2


@pytest.mark.slow
def test_another_folder_repeats_a_sweep_or_a_run(bistable):
    bistable("-m", *TOY, "K=1,2", "hydra.sweep.dir=out")
    before = Path("out/sweep.json").read_text()
    bistable("--resume", "out", "hydra.sweep.dir=again")
    assert metrics_by_job("again") == metrics_by_job("out") and len(metrics_by_job("out")) == 2
    assert Path("out/sweep.json").read_text() == before
    bistable("-m", *TOY, "K=3", "hydra.sweep.dir=other")
    assert "another sweep" in bistable("--resume", "out", "hydra.sweep.dir=other", fails=True).err
    assert "no effect" in bistable("--resume", "out", "bounds.gamma=2", fails=True).err
    bistable("--resume", "out/K=1", "K=2", "hydra.run.dir=alone/job")
    assert metrics_by_job("alone")["job"] == metrics_by_job("out")["K=2"]


@pytest.mark.slow
def test_a_tuned_sweep_gains_candidates_and_seeds(bistable):
    tuned = ["-m", *TOY, "K=2", "tune=[inner.lr]", "swap=false"]
    bistable(*tuned, "inner.lr=0.001,0.01", "hydra.sweep.dir=out")
    bistable("--resume", "out", "inner.lr=0.5", "seed=0,1")
    bistable("--resume", "out")
    bistable(*tuned, "inner.lr=0.001,0.01,0.5", "seed=0,1", "hydra.sweep.dir=whole")
    assert Path("out/tuning.csv").read_text() == Path("whole/tuning.csv").read_text()
    results = (package.Sweep(each).results() for each in ("out", "whole"))
    first, second = (each.sort_values("seed")["test_loss"].tolist() for each in results)
    assert first == second and len(first) == 2


def test_it_needs_neither_the_users_config_folder_nor_a_finite_value(bistable, module):
    module("mine", "def cap(solver, at): return {'cap': [min(at, 7.0)] * 2}")
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/own.yaml").write_text("# @package _global_\ninner: {lr: 0.3}")
    measure = ["+measurements.m._target_=mine.cap", "+measurements.m.at=inf"]
    bistable("-m", "--config-dir=own", "experiment=own", *TOY, *measure, "K=1", "hydra.sweep.dir=a")
    shutil.rmtree("own")
    [run] = package.resume("a", ["hydra.sweep.dir=b"]).runs
    assert run.summary.config["measurements"]["m"]["at"] == math.inf
    assert metrics_by_job("b") == metrics_by_job("a")


@pytest.mark.slow
def test_consent_to_an_edit_is_not_stored(bistable, module):
    module("mine", "def one(solver): return {}")
    own = ["+measurements.m._target_=mine.one", "accept_edits=true"]
    bistable(*TOY, *own, "K=1", "hydra.run.dir=out")
    module("mine", "def one(solver): return dict()")
    assert "other code" in bistable("--resume", "out", fails=True).err
    bistable("--resume", "out", "accept_edits=true")


def test_a_run_from_python_is_continued_by_its_script(bistable):
    package.run(solver_for(), "out", K=1)
    assert mentions(bistable("--resume", "out", fails=True).err, "out", "bistable.run", "script")
