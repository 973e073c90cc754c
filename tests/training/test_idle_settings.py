"""Lightning's callbacks and the trainer's arguments have their effect, or are refused."""

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer, callbacks
from pytorch_lightning.loggers import CSVLogger

from bistable import InputError, run
from bistable.runs.files import CHECKPOINT
from tests.support import BARE, TINY, solver_for

# The arguments of each callback that is refused, and a word of its cure.
REFUSED = {
    "WeightAveraging": ({}, "solver.average=true"),
    "EMAWeightAveraging": ({}, "solver.average=true"),
    "StochasticWeightAveraging": ({"swa_lrs": 0.5}, "solver.average=true"),
    "ModelPruning": ({"pruning_fn": "l1_unstructured"}, "load_model"),
    "BaseFinetuning": ({}, "freeze"),
    "BackboneFinetuning": ({}, "freeze"),
    "GradientAccumulationScheduler": ({"scheduling": {0: 2}}, "inner.batch_size"),
    "LearningRateFinder": ({}, "inner.lr"),
    "BatchSizeFinder": ({}, "inner.batch_size"),
    "BasePredictionWriter": ({}, "bistable.predict"),
    "SpikeDetection": ({}, "diverged"),
    "ModelCheckpoint": ({"every_n_epochs": 2}, "every_n_train_steps"),
    "Timer": ({"duration": "00:01:00:00", "interval": "epoch"}, "interval=step"),
    "LearningRateMonitor": ({"logging_interval": "epoch"}, "Use step"),
}
ARGUMENTS = {
    "accumulate_grad_batches": 2,
    "gradient_clip_val": 1.0,
    "gradient_clip_algorithm": "value",
    "limit_val_batches": 1,
    "limit_test_batches": 0.5,
    "limit_predict_batches": 3,
    "num_sanity_val_steps": 5,
    "reload_dataloaders_every_n_epochs": 1,
    "sync_batchnorm": True,
    "overfit_batches": 2,
    "val_check_interval": 5,
    "check_val_every_n_epoch": 2,
}
needs_averaging = pytest.mark.skipif(
    not hasattr(callbacks, "EMAWeightAveraging"), reason="Lightning has it from 2.6"
)


def under_own_trainer(folder, **options):
    solver = solver_for()
    Trainer(**BARE | {"max_steps": 2, "default_root_dir": folder} | options).fit(solver)
    return solver


def under_run(folder, **options):
    run(solver := solver_for(), folder, K=2, eval_every=1, **options)
    return solver


@pytest.mark.parametrize("fit", [under_own_trainer, under_run])
@pytest.mark.parametrize("name", [name for name in REFUSED if hasattr(callbacks, name)])
def test_a_callback_that_cannot_act_is_refused_with_its_cure(tmp_path, name, fit):
    arguments, cure = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{cure}"):
        fit(tmp_path, callbacks=[getattr(callbacks, name)(**arguments)])
    assert not (tmp_path / CHECKPOINT).exists()


@pytest.mark.parametrize("fit", [under_own_trainer, under_run])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_argument_that_cannot_act_is_refused(tmp_path, name, fit):
    with pytest.raises(InputError, match=name):
        fit(tmp_path, **{name: ARGUMENTS[name]})


@pytest.mark.parametrize(
    "option", [{"enable_model_summary": True}, {"log_every_n_steps": 1}, {"precision": 32}]
)
def test_a_job_also_refuses_what_an_own_trainer_has_by_default(tmp_path, option):
    assert under_own_trainer(tmp_path, **option).k == 2
    with pytest.raises(InputError, match=next(iter(option))):
        under_run(tmp_path / "run", **option)


def test_epochs_are_refused_unless_they_end(tmp_path):
    with pytest.raises(InputError, match="Set max_steps"):
        under_own_trainer(tmp_path, max_steps=-1, max_epochs=2)
    assert under_own_trainer(tmp_path, max_steps=-1, max_epochs=2, limit_train_batches=3).k == 6


def test_what_only_switches_something_off_is_accepted(tmp_path):
    off = {"limit_val_batches": 0, "num_sanity_val_steps": 0, "inference_mode": False}
    assert under_run(tmp_path, use_distributed_sampler=False, **off).k == 2


def test_the_profiler_writes_its_report(tmp_path):
    under_run(tmp_path, profiler="simple")
    assert "training_step" in (tmp_path / "lightning/fit-profile.txt").read_text()


@pytest.mark.filterwarnings("ignore:.*flops_per_batch")
def test_monitors_reach_the_logger(tmp_path):
    monitors = [callbacks.LearningRateMonitor(), callbacks.ThroughputMonitor(lambda _: 4)]
    logger = CSVLogger(tmp_path)
    under_run(tmp_path / "run", callbacks=monitors, logger=logger, log_every_n_steps=1)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv").max()
    assert (logged["lr-SGD"], logged["train/samples"]) == (2.0, 8)


@needs_averaging
def test_averaging_is_refused_on_the_command_line(bistable):
    averaging = "+callbacks.ema._target_=pytorch_lightning.callbacks.EMAWeightAveraging"
    assert "solver.average=true" in bistable(*TINY, "K=1", "T=1", averaging, fails=True).err


@needs_averaging
def test_a_run_that_an_earlier_release_began_with_it_goes_on(tmp_path):
    state, solver = solver_for().get_extra_state(), solver_for()
    del state["of_earlier_release"]
    solver.set_extra_state(state)
    trainer = Trainer(
        max_steps=2, callbacks=[callbacks.EMAWeightAveraging()], default_root_dir=tmp_path, **BARE
    )
    with pytest.warns(UserWarning, match="began"):
        trainer.fit(solver)
    plain = under_own_trainer(tmp_path)
    torch.testing.assert_close(solver.variables(), plain.variables(), rtol=0, atol=0)
