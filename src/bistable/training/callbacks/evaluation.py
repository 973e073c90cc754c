"""The callback that takes every measurement that a solver declares, and the user's own."""

import fnmatch
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ProgressBar, ThroughputMonitor

from bistable.core import clock
from bistable.core.attributes import Attributes, refuse_unsavable
from bistable.core.codec import Codec
from bistable.core.counts import spent
from bistable.core.errors import InputError
from bistable.core.evaluation_steps import DEFAULT_EVAL_EVERY, is_due
from bistable.distributed.sharding import Sharding, sharded
from bistable.measurements.classes import ClassCounts, class_counts
from bistable.measurements.columns import Measurement, measure
from bistable.measurements.divergence import diverged
from bistable.measurements.rows import SharedRows
from bistable.measurements.table import KEYS, summarise
from bistable.migrations.checkpoints import migrate_evaluation_state
from bistable.runs.files import COSTS, METERS
from bistable.runs.history import History
from bistable.runs.row_scores import RowScores
from bistable.solvers.base import Solver
from bistable.solvers.steps import callbacks_of
from bistable.training.callbacks.best import Best
from bistable.training.gpu_timer import GpuTimer

_UNKNOWN = [math.nan] * len(METERS)
_SECONDS = METERS.index("seconds")


def steps_in_epochs(epochs: float, solver: Solver) -> float:
    """Return the number of the solver's steps in so many epochs, which need not be whole."""
    if math.isnan(solver.steps_per_epoch):
        raise InputError(
            f"{solver.name} takes no `inner` with a batch size, so it has no epochs. Count in "
            "steps, or give its class a `steps_per_epoch`."
        )
    return epochs * solver.steps_per_epoch


def _read_meters() -> np.ndarray:
    """Return the current time and this thread's running counts, in the order of `METERS`."""
    return np.array([clock.now(), *vars(spent()).values()])


def _last_step_statistics(solver: Solver, sound: np.ndarray) -> dict[str, float]:
    """Return the solver's statistics of its last step, such as its step sizes.

    A tensor is averaged over the original replicas of the `sound` repeats, which are those that
    have not diverged.
    """
    if not (solver.k and sound.any()):
        return {}
    data = solver.data
    found = {}
    for name, value in solver.last_step().items():
        if isinstance(value, torch.Tensor):
            by_repeat = data.kinds.of("original", value.detach()).reshape(data.repeats, -1).cpu()
            value = by_repeat[torch.from_numpy(sound)].double().mean()
        found[name] = float(value)
    return found


class Evaluation(Callback):
    """A callback that measures the solver at k = 0, at regular steps, and at the end of training.

    `metrics` has the rows of a run's `metrics.csv`, and `timing` those of its `timing.csv`. The
    means go to the trainer's loggers and `callback_metrics`. To other callbacks, each evaluation
    after k = 0 is the end of a validation. Training stops once every repeat has diverged.

    With folds, `best_k` has the best step of each repeat, and `best.variables` has the variables of
    that step, unless it is the last.

    Args:
        every: The number of steps between two evaluations. None takes 100, or with folds, ever
            longer gaps that start at one step.
        measurements: Further functions of the solver. Each returns a dictionary of columns with one
            value for each repeat, or for each order.
        every_epochs: The number of epochs between two evaluations, in place of `every`.
    """

    @validate_call
    def __init__(
        self,
        every: PositiveInt | None = None,
        measurements: Sequence[Measurement] = (),
        every_epochs: PositiveFloat | None = None,
    ) -> None:
        if every and every_epochs:
            raise InputError("Evaluations are spaced in steps or in epochs. Give one of the two.")
        self.every: float | None = every
        self.measurements, self.every_epochs = list(measurements), every_epochs
        self._steps_per_epoch = math.nan
        self.history, self.best = History(), Best()
        #: On a user's data, what the sampling of its rows adds to the error of each mean.
        self.rows = RowScores()
        #: A classifier's samples and wrong answers in each class, at the latest evaluation.
        self.class_counts: ClassCounts = {}
        self._shared: SharedRows | None = None
        self._declared: list[Measurement] = []
        #: Patterns of the columns that a continued run began without, and so goes on without.
        self._never_measured: list[str] = []
        self._costs_at: dict[int, list[float]] = {}
        self._steps_at: dict[int, dict[str, float]] = {}
        self._costs, self._meters_at_step_start = np.zeros((2, len(METERS)))
        self._gpu_timer: GpuTimer | None = None
        # A measurement may be an object with state, which a checkpoint must then hold.
        self._measurement_objects = SimpleNamespace(
            **{str(i): m for i, m in enumerate(self.measurements)}
        )
        self._codec = Codec(torch.device("cpu"))
        self._attributes = Attributes("measurements", self._measurement_objects, self._codec)

    @property
    def metrics(self) -> pd.DataFrame:
        """All evaluations so far, with a row for each step and repeat."""
        return self.history.table

    @metrics.setter
    def metrics(self, table: pd.DataFrame) -> None:
        self.history = History(table)

    @property
    def k(self) -> int:
        """The step of the latest evaluation, and -1 before the first."""
        return int(self.history.last["k"].iloc[-1]) if self.history else -1

    @property
    def best_k(self) -> list[int] | None:
        """Each repeat's step with the least `heldout_loss`, or None without folds."""
        return self.best.steps(self.history.last) if self.best.variables else None

    @property
    def all_diverged(self) -> bool:
        """Whether every repeat had diverged at the latest evaluation."""
        return bool(self.history and self.history.last["diverged"].all())

    @property
    def timing(self) -> pd.DataFrame:
        """What the steps up to each `k` have cost, without evaluating and compiling."""
        steps = self.metrics["k"].unique() if len(self.metrics) else []
        rows = [[k, *self._costs_until(k)] for k in steps]
        return pd.DataFrame(rows, columns=["k", *COSTS])

    @property
    def steps(self) -> pd.DataFrame:
        """The step sizes and the gradient's norm, in the step before each evaluation."""
        known = [k for k in self.metrics["k"].unique() if self._steps_at.get(k)]
        return pd.DataFrame([{"k": k} | self._steps_at[k] for k in known])

    def progress(self, k: int) -> dict[str, float]:
        """Return the values that `timing` and `steps` have for step `k`, as one dictionary."""
        return dict(zip(COSTS, self._costs_until(k), strict=True)) | self._steps_at.get(k, {})

    def _costs_until(self, k: int) -> list[float]:
        """Return the value of each of the `COSTS` at step `k`."""
        return [*self._costs_at.get(k, _UNKNOWN), k / self._steps_per_epoch]

    def _costs_so_far(self) -> list[float]:
        """Return the total of each of the `METERS`, once a GPU has finished all steps."""
        if self._gpu_timer:
            self._costs[_SECONDS] += self._gpu_timer.collect(wait=True)
        return list(self._costs.tolist())

    def interval_for(self, solver: Solver) -> float | None:
        """Return the steps between two evaluations of `solver`, or None for growing gaps."""
        if self.every_epochs:
            return steps_in_epochs(self.every_epochs, solver)
        return self.every or (None if solver.data.folds else DEFAULT_EVAL_EVERY)

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        device = solver.data.pool.device
        self._codec = Codec(device)
        self._gpu_timer = GpuTimer(device) if device.type == "cuda" else None
        self.rows.shared = solver.data.shares_rows
        self.every = self.interval_for(solver)
        self._steps_per_epoch = solver.steps_per_epoch

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        # An earlier, shorter run may have ended between two evaluations.
        if self.k > 0 and not is_due(self.k, self.every):
            self.rows.drop(self.k)
            self.metrics = self.metrics[self.metrics["k"] < self.k]
        if is_due(solver.k, self.every):
            self._evaluate(trainer, solver)
        if self.history:
            self._publish(trainer)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._meters_at_step_start = _read_meters()
        if self._gpu_timer:
            self._gpu_timer.start()

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        costs = _read_meters() - self._meters_at_step_start
        if self._gpu_timer:
            self._gpu_timer.stop()
            costs[_SECONDS] = self._gpu_timer.collect(wait=False)
        self._costs += costs
        if is_due(solver.k, self.every) and self._evaluate(trainer, solver):
            self._notify_callbacks(trainer, solver, epoch_ends=solver.k == trainer.max_steps)

    def on_train_epoch_end(self, trainer: Trainer, solver: Any) -> None:
        ending = trainer.should_stop or solver.k == trainer.max_steps
        if ending and self._evaluate(trainer, solver):
            self._notify_callbacks(trainer, solver, epoch_ends=True)

    def on_train_end(self, trainer: Trainer, solver: Any) -> None:
        self._evaluate(trainer, solver)

    def _evaluate(self, trainer: Trainer, solver: Solver) -> bool:
        """Measure the solver and log the results. Return False if this step has been measured."""
        with sharded(Sharding(trainer.global_rank, trainer.world_size)):  # in full precision
            if not self.measure(solver):
                return False
        self.log_rows(trainer, self.history.last)
        self._publish(trainer)
        trainer.should_stop |= self.all_diverged
        return True

    def _publish(self, trainer: Trainer) -> None:
        """Put the latest means into `trainer.callback_metrics`, much faster than `self.log` would.

        A mean is NaN if every repeat has diverged.
        """
        means = summarise(self.history.last)
        for name in self.history.last.columns.difference(KEYS):
            mean = means[name].mean if name in means else math.nan
            trainer.callback_metrics[name] = torch.tensor(mean, dtype=torch.float64)

    @staticmethod
    def _notify_callbacks(trainer: Trainer, solver: Solver, epoch_ends: bool) -> None:
        """Call the hooks in which other callbacks act on a monitored metric.

        They do so at the end of a validation, or else at the end of an epoch. If `epoch_ends`,
        Lightning calls the latter hook itself.
        """
        for callback in callbacks_of(trainer):
            if not isinstance(callback, ProgressBar | ThroughputMonitor):  # these expect its start
                callback.on_validation_epoch_end(trainer, solver)
                callback.on_validation_end(trainer, solver)
            if isinstance(callback, EarlyStopping | Checkpoint) and not epoch_ends:
                callback.on_train_epoch_end(trainer, solver)

    @staticmethod
    def log_rows(trainer: Trainer, metrics: pd.DataFrame) -> None:
        """Send the means of each evaluation in `metrics` to the trainer's loggers."""
        if not trainer.loggers:
            return
        for k, rows in metrics.groupby("k"):
            means = {name: value.mean for name, value in summarise(rows).items()}
            for logger in trainer.loggers:
                logger.log_metrics(means, step=int(k))

    def measure(self, solver: Solver) -> bool:
        """Add the rows for the solver's step unless they exist, and return whether it did so."""
        if solver.k == self.k:
            return False
        self._declared = self._declared or solver.measurements()
        columns, means = measure(solver, self._declared + self.measurements)
        for pattern in self._never_measured:
            for name in fnmatch.filter(set(columns) - set(self.history.last), pattern):
                del columns[name]
        rows = pd.DataFrame({"k": solver.k, "repeat": range(solver.data.repeats)} | columns)
        first_and_last = pd.concat([self.history.first, self.history.last])
        rows["diverged"] = diverged(solver, rows, first_and_last).astype(int)
        self.history.append(rows)
        self.class_counts = class_counts(solver.data, means)
        if solver.data.shares_rows and means:
            self._shared = self._shared or SharedRows(solver.data)
            errors = self._shared.errors(means, rows["diverged"].to_numpy() == 0)
            self.rows.append(solver.k, errors, self._shared.own)
        if solver.data.folds and "heldout_loss" in rows and is_due(solver.k, self.every):
            self.best.offer(solver, rows)
        self._costs_at[solver.k] = self._costs_so_far()
        self._steps_at[solver.k] = _last_step_statistics(solver, rows["diverged"].to_numpy() == 0)
        return True

    def state_dict(self) -> dict[str, Any]:
        state, lost = self._attributes.save(self._measurement_objects, self._codec)
        return {
            "columns": list(self.metrics.columns),
            "values": torch.tensor(self.metrics.to_numpy(dtype=float)),
            "costs": self._costs_so_far(),
            "costs_at": dict(self._costs_at),
            "steps_at": dict(self._steps_at),
            "state": state,
            "lost": lost,
            "by_device": True,
            "never_measured": self._never_measured,
            "rows": self.rows.state(),
            "class_counts": self.class_counts,
            "best": self.best.state(self.history.last) if self.best.variables else None,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = migrate_evaluation_state(state_dict)
        refuse_unsavable(state["lost"])
        self.history, self.best = History.restored(state), Best(state["best"])
        self.rows = RowScores(state["rows"], shared=self.rows.shared)
        self.class_counts = dict(state["class_counts"])
        self._costs = np.array(state["costs"])
        self._costs_at = dict(state["costs_at"])
        self._steps_at = dict(state["steps_at"])
        self._never_measured = list(state["never_measured"]) if self.history else []
        codec = self._codec if state["by_device"] else Codec(torch.device("cpu"))
        self._attributes.restore(self._measurement_objects, state["state"], codec)
