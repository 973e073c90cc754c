"""Lightning as its users know it, under their own trainer and from the command line."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bistable as package
from bistable import TSGD, Evaluation, InputError, Level, load_model, load_run
from bistable.core import clock
from bistable.training.fit import fit
from tests.support import BARE, TINY, mentions, mlp, replicas, solver_for, summary_of

SCRIPTED = [9, 5, 3, 4, 2, 2.5, 2.6, 1, 0, 0, 0]  # a patience of 2 runs out at the seventh


def scripted(solver):
    return {"scripted": [SCRIPTED[solver.k // 2]]}


def own_trainer(steps, *callbacks, **options):
    options = {"enable_checkpointing": False} | BARE | options
    return Trainer(max_steps=steps, callbacks=list(callbacks), **options)


@pytest.mark.parametrize("on_epoch_end", [None, True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_stock_callbacks_under_the_users_trainer(tmp_path, on_epoch_end, order):
    solver, evaluation = solver_for(), Evaluation(2, [scripted])
    stop = EarlyStopping("scripted", patience=2, check_on_train_epoch_end=on_epoch_end)
    best = ModelCheckpoint(tmp_path, monitor="scripted", save_on_train_epoch_end=on_epoch_end)
    own_trainer(20, *[evaluation, stop, best][::order], enable_checkpointing=True).fit(solver)
    assert solver.k == evaluation.k == 12 and best.best_model_score == 2
    assert best.best_model_path.endswith("step=8.ckpt")

    again, stop = solver_for(), EarlyStopping("scripted", patience=2)
    own_trainer(20, Evaluation(2, [scripted]), stop).fit(again, ckpt_path=best.best_model_path)
    torch.testing.assert_close(again.variables(), solver.variables(), rtol=0, atol=0)


def test_a_second_fit_ends_at_max_steps():
    pieces, whole = solver_for(), solver_for()
    for steps in (3, 5, 5):
        own_trainer(steps).fit(pieces)
    own_trainer(5).fit(whole)
    assert pieces.k == 5
    torch.testing.assert_close(pieces.variables(), whole.variables(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("precision", "message"), [("bf16-true", "too coarse"), ("64-true", "Set dtype=float64")]
)
def test_precision_that_cannot_work_is_refused(precision, message):
    with pytest.raises(InputError, match=message):
        own_trainer(1, precision=precision).fit(solver_for(replicas(dtype=torch.float32)))


def test_timing_counts_the_steps_alone(monkeypatch):
    time = [0.0]
    monkeypatch.setattr(clock.time, "perf_counter", lambda: time[0])

    class Slow(TSGD):
        def training_step(self, k):
            time[0] += 1
            with clock.paused():
                time[0] += 100
            super().training_step(k)

    def slow_measurement(solver):
        time[0] += 1000
        return {}

    evaluation = Evaluation(2, [slow_measurement])
    fit(solver_for(kind=Slow), 5, [evaluation])
    assert evaluation.timing["k"].tolist() == [0, 2, 4, 5]
    assert evaluation.timing["seconds"].tolist() == pytest.approx([0, 2, 4, 5])


class Crash(Callback):
    at = None

    def on_train_batch_start(self, trainer, solver, *_):
        assert solver.k != Crash.at


class Movement:
    previous = 0

    def __call__(self, solver):
        before, self.previous = self.previous, solver.original()["x"]["logits"].clone()
        return {"movement": (self.previous - before).norm(dim=1)}


@pytest.mark.slow
def test_python_gets_a_run_folder_that_resumes_with_all_state(tmp_path, monkeypatch):
    def run(name, lr=0.2):
        solver = solver_for(problem=package.Reweighting(mlp(3)), inner=Level(lr=lr))
        callbacks = [Crash(), EarlyStopping("scripted", patience=2)]
        options = {"K": 20, "eval_every": 2, "measurements": [scripted, Movement()]}
        return package.run(solver, tmp_path / name, callbacks=callbacks, **options)

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(Crash, "at", 11)
        run("crashed")
    assert summary_of(tmp_path / "crashed")["status"] == "failed"
    whole = run("whole")
    for _ in range(2):  # the second time there is nothing left to do
        pd.testing.assert_frame_equal(run("crashed"), whole, check_exact=True)
    assert whole["k"].max() == 12 and summary_of(tmp_path / "crashed")["status"] == "finished"
    with pytest.raises(InputError, match=r"inner\.lr .*0\.2 .*0\.3"):
        run("whole", lr=0.3)
    assert load_model(tmp_path / "whole")(torch.zeros(1, 6).double()).shape == (1, 3)
    assert package.write_report(tmp_path / "whole")[0].name == "curves.png"


def test_stock_callbacks_on_the_command_line(bistable):
    callbacks = [
        "callbacks=[early_stopping,model_checkpoint]",
        "callbacks.early_stopping.min_delta=9",
    ]
    run = [*TINY, *callbacks, "T=1", "K=50", "eval_every=2", "hydra.run.dir=out"]
    for _ in range(2):
        assert mentions(bistable(*run).out, "stopped", "k = 8")
    assert (summary_of("out")["status"], load_run("out")["k"].max()) == ("finished", 8)
    losses = load_run("out").query("k > 0").groupby("k")["val_loss"].mean()
    [best] = Path("out/checkpoints/model_checkpoint").iterdir()
    assert best.name == f"step={losses.idxmin()}.ckpt"
    bias = torch.load(best, weights_only=True)["state_dict"]["_extra_state"]["y"]["head.bias"]
    assert load_model("out", ckpt_path=best).head.bias.equal(bias[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice",
    ["logger=csv", "logger._target_=pytorch_lightning.loggers.CSVLogger", "logger=tensorboard"],
)
def test_loggers_get_all_means_also_of_a_continued_job(bistable, choice):
    quiet = [a for a in TINY if a != "logger=none"]
    bistable("-m", *quiet, choice, "T=1", "K=3,6", "eval_every=2", "hydra.sweep.dir=out")
    [folder] = Path("out/K=6").glob("*/version_0")
    if "tensorboard" in choice:
        events = EventAccumulator(str(folder)).Reload().Scalars("swap_gap")
        logged = {event.step: event.value for event in events}
    else:
        logged = pd.read_csv(folder / "metrics.csv").set_index("step")["swap_gap"].to_dict()
    assert logged == pytest.approx(load_run("out/K=6").groupby("k")["swap_gap"].mean().to_dict())
    assert not list(Path("out").rglob("wandb"))
    assert pd.read_csv("out/K=6/timing.csv")["seconds"].is_monotonic_increasing
