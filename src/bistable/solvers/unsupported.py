"""The callbacks and the trainer's arguments of Lightning that cannot act on a solver.

A solver differs from a usual LightningModule in three ways. Its weights are tensors with an axis
of replicas, and not `parameters()`. It takes its own gradients and draws its own batches, in one
endless epoch. And `Evaluation` stands in for Lightning's validation loop.

Each function yields a message for each such setting, with the cause and the cure.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.utilities.model_helpers import is_overridden

_NO_ACCESS = "works on a module's parameters(), and so cannot reach the weights of the replicas."
_AVERAGING = (
    f"{_NO_ACCESS} Remove it. To average weights, use solver=sgd solver.average=true, or return "
    "the average from the `output` of a solver of your own."
)
_BATCH_SIZES = "inner.batch_size or outer.batch_size"
_ONE_EPOCH = "counts epochs, and to Lightning a whole run is one epoch."

# Callbacks are listed by class name, since not every version of Lightning has them all.
_FAILING = {
    "StochasticWeightAveraging": _AVERAGING,
    "ModelPruning": f"{_NO_ACCESS} Remove it, and prune the module that load_model returns.",
    "BaseFinetuning": f"{_NO_ACCESS} Remove it, and freeze layers where you build the model.",
    "GradientAccumulationScheduler": (
        f"cannot act on a solver, which takes its own gradients. Remove it, and raise "
        f"{_BATCH_SIZES}."
    ),
    "LearningRateFinder": (
        "cannot set the step sizes of a solver. Remove it, and sweep them, as in "
        "bistable -m inner.lr=0.01,0.1 tune=[inner.lr]."
    ),
    "BatchSizeFinder": f"cannot set a solver's batch sizes. Remove it, and set {_BATCH_SIZES}.",
    "SpikeDetection": (
        "watches one loss, and a step has one for each replica. Remove it; the column `diverged` "
        "of the metrics marks the repeats that blow up."
    ),
}
_IDLE = {
    "WeightAveraging": _AVERAGING,
    "BasePredictionWriter": (
        "would write nothing, since a solver has no prediction loop. Remove it, and call "
        "bistable.predict on the run's folder."
    ),
}


def failing_settings(trainer: Any, callbacks: Sequence[Callback]) -> Iterator[str]:
    """Yield a message for each setting on which Lightning would fail with misleading advice."""
    for callback in callbacks:
        yield from _messages_about(callback, _FAILING)
    if trainer.accumulate_grad_batches != 1:
        yield (
            "The trainer's accumulate_grad_batches cannot act on a solver, which takes its own "
            f"gradients. Leave it out, and raise {_BATCH_SIZES}."
        )
    if trainer.gradient_clip_val:
        yield (
            "The trainer's gradient_clip_val would clip all replicas by one norm. Leave it out, "
            "and set inner.clip or outer.clip, which clip each replica by its own."
        )


def idle_settings(
    trainer: Any, callbacks: Sequence[Callback], private: Collection[str]
) -> Iterator[str]:
    """Yield a message for each setting that Lightning would accept, but that would do nothing.

    `private` names the settings that are on, among those that Lightning keeps in private
    attributes.
    """
    is_one_epoch = not _is_limit(trainer.limit_train_batches)
    for callback in callbacks:
        yield from _messages_about(callback, _IDLE)
        if is_one_epoch:
            yield from _counting_epochs(callback)
    if is_one_epoch and "timer by epoch" in private:
        yield f"Timer's interval=epoch {_ONE_EPOCH} Use interval=step."
    # Lightning takes 1000 epochs if it is given no limit.
    if is_one_epoch and trainer.max_steps == -1 and trainer.max_epochs not in (None, -1, 1000):
        yield f"The trainer's max_epochs {_ONE_EPOCH} Set max_steps, which is K."
    for name, cure in _idle_arguments(trainer, private):
        yield f"The trainer's {name} would have no effect on a solver. Leave it out; {cure}."


def _messages_about(callback: Callback, table: dict[str, str]) -> Iterator[str]:
    """Yield the table's message for each of Lightning's classes that `callback` derives from."""
    for base in type(callback).__mro__:
        if base.__name__ in table and base.__module__.startswith("pytorch_lightning."):
            yield f"{type(callback).__name__} {table[base.__name__]}"


def _counting_epochs(callback: Callback) -> Iterator[str]:
    """Yield a message if the callback is set to act by epochs."""
    if isinstance(callback, ModelCheckpoint) and (callback.every_n_epochs or 0) > 1:
        yield f"ModelCheckpoint's every_n_epochs {_ONE_EPOCH} Use every_n_train_steps."
    if isinstance(callback, LearningRateMonitor) and callback.logging_interval == "epoch":
        yield f"LearningRateMonitor's logging_interval=epoch {_ONE_EPOCH} Use step."


def _idle_arguments(trainer: Any, private: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the cure of each argument of the trainer that would do nothing.

    A value that only switches off something that never happens is accepted.
    """
    solver = trainer.lightning_module
    if not (trainer.fast_dev_run or is_overridden("validation_step", solver)):
        when = "eval_every, or Evaluation(every), says when to evaluate"
        if trainer.overfit_batches:
            yield "overfit_batches", "data.n_train sets the size of the training set"
        if _is_limit(trainer.limit_val_batches):
            yield "limit_val_batches", "data.n_val sets the size of the validation set"
        if _is_limit(trainer.val_check_interval) or "validation by time" in private:
            yield "val_check_interval", when
        if trainer.check_val_every_n_epoch not in (None, 1):
            yield "check_val_every_n_epoch", when
        if trainer.num_sanity_val_steps not in (0, 2):
            yield "num_sanity_val_steps", "the evaluation at k = 0 comes before any step"
        if _is_limit(trainer.limit_test_batches):
            yield "limit_test_batches", "data.n_test sets the size of the test set"
        if _is_limit(trainer.limit_predict_batches):
            yield "limit_predict_batches", "bistable.predict applies a model to what you give it"
    if trainer.gradient_clip_algorithm:
        yield "gradient_clip_algorithm", "inner.clip and outer.clip clip each replica by its norm"
    if trainer.reload_dataloaders_every_n_epochs:
        yield "reload_dataloaders_every_n_epochs", "a Dataset's transforms are drawn at each step"
    if "sync_batchnorm" in private:
        yield "sync_batchnorm", "batch normalization always takes statistics of the whole batch"
    if "model_registry" in private:
        yield "model_registry", "load_model gives the module that you can upload"


def _is_limit(value: float | None) -> bool:
    """Return whether `value` asks for a part. To Lightning, 1 is one batch, 1.0 all, and 0 none."""
    return bool(value) and not (isinstance(value, float) and value == 1.0)
