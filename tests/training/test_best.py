"""A run with folds keeps each repeat's best step, and everything that watches a loss follows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from bistable import (
    InputError,
    Level,
    Reweighting,
    load_model,
    load_run,
    load_variables,
    predict,
    run,
)
from bistable.core.evaluation_steps import is_due
from tests.support import QUIET, TINY, blobs, mlp, replicas, solver_for, summary_of

NOISY = blobs(n=300, shape=(12,), classes=2)
NOISY.inputs[:] = NOISY.inputs / 5 + np.random.default_rng(1).normal(size=(300, 12))


def overfitting():
    levels = {"inner": Level(lr=0.3, batch_size=None), "outer": Level(lr=100, batch_size=None)}
    data = replicas(NOISY, 60, 15, 50, repeats=3, folds=3)
    return solver_for(data, Reweighting(mlp()), T=4, **levels)


def test_evaluations_are_dense_at_first():
    due = [k for k in range(5000) if is_due(k, None)]
    assert due[:19] == [*range(17), 18, 20] and len(due) < 100
    assert max(np.diff(due)[16:] / due[16:-1]) <= 1 / 8


def test_the_best_step_is_kept_across_an_interruption(tmp_path):
    def crash(trainer, solver, *_):
        if solver.k == 30 and armed:
            raise ZeroDivisionError

    armed, hooks = True, [LambdaCallback(on_train_batch_start=crash)]
    with pytest.raises(ZeroDivisionError):
        run(overfitting(), tmp_path, K=41, callbacks=hooks)
    armed = False
    metrics = run(solver := overfitting(), tmp_path, K=41, callbacks=hooks)
    best = metrics.loc[metrics.groupby("repeat")["heldout_loss"].idxmin()]
    assert summary_of(tmp_path)["best_k"] == best["k"].tolist() and 0 < best["k"].min() < 30

    test, last = solver.data.look_up("test"), metrics[metrics["k"] == 41]
    for repeat in range(3):
        for at, rows in (None, best), ("best", best), ("last", last):
            logits = load_model(tmp_path, repeat, mlp()((12,), 2), at=at)(test.inputs[repeat])
            loss = torch.nn.functional.cross_entropy(logits, test.targets[repeat])
            assert loss.item() == pytest.approx(rows["test_loss"].iloc[repeat])
    repeat = int(best["k"].argmin())
    run(stopped := overfitting(), tmp_path / "short", K=int(best["k"].min()))
    assert load_variables(tmp_path, repeat)["x"]["logits"].equal(stopped.x["logits"][4 * repeat])
    stored = torch.load(tmp_path / "model.pt")["w"]
    torch.testing.assert_close(stored, load_variables(tmp_path)["y"])


@pytest.fixture
def files():
    table = (
        pd.DataFrame(NOISY.inputs).add_prefix("u").assign(kind=np.array(["a", "b"])[NOISY.targets])
    )
    table[:100].to_csv("train.csv", index=False)
    table[100:130].to_csv("val.csv", index=False)
    given = "data=table data.train=train.csv data.val=val.csv data.label=kind model=linear"
    return [*QUIET, *given.split(), "repeats=2", "T=4", "inner.lr=0.3", "outer.lr=100"]


@pytest.mark.slow
def test_on_files_all_rows_validate_and_a_sweep_over_k_is_exact(bistable, files):
    bistable("-m", *files, "K=19,40", "hydra.sweep.dir=parts")
    bistable(*files, "K=40", "hydra.run.dir=whole")
    whole, continued = summary_of("whole"), summary_of("parts/K=40")
    assert whole["data"]["sizes"] == {"train": 100, "val": 30, "test": 0, "ghost": 0, "spare": 0}
    assert whole["replicas"] == 2 * (1 + 5 + 1) and whole["config"]["objective"] == "heldout_loss"
    assert continued["continued_from"] == "K=19" and continued["best_k"] == whole["best_k"]
    assert Path("parts/K=40/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    for repeat in (0, 1):
        assert predict("parts/K=40", "val.csv", repeat=repeat).equals(
            predict("whole", "val.csv", repeat=repeat, at="best")
        )
    assert not predict("whole", "val.csv").equals(predict("whole", "val.csv", at="last"))

    written = torch.load("whole/model.pt")
    Path("whole/model.pt").unlink()
    bistable(*files, "K=40", "hydra.run.dir=whole")
    torch.testing.assert_close(torch.load("whole/model.pt"), written)


@pytest.mark.slow
def test_early_stopping_and_checkpoints_watch_the_heldout_loss(bistable, files):
    bistable(*files, "K=2000", "callbacks=[early_stopping,model_checkpoint]", "hydra.run.dir=out")
    means = load_run("out").groupby("k")["heldout_loss"].mean()
    assert len(means) - 1 - means.argmin() == 16 and means.index[-1] < 2000
    [kept] = Path("out/checkpoints/model_checkpoint").iterdir()
    assert kept.stem == f"step={means.idxmin()}"


@pytest.mark.slow
def test_without_folds_files_get_a_twin_and_have_no_best_step(bistable, files):
    bistable(*files, "folds=0", "K=2", "hydra.run.dir=out")
    assert summary_of("out")["data"]["sizes"]["ghost"] == 11
    assert load_run("out")["k"].unique().tolist() == [0, 2]
    with pytest.raises(InputError, match="no folds"):
        load_model("out", at="best")
    bistable(*TINY, "swap=false", "K=2", "callbacks=early_stopping", "hydra.run.dir=bare")
    assert summary_of("bare")["config"]["callbacks"]["early_stopping"]["monitor"] == "val_loss"
