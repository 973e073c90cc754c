"""The callback that takes every measurement that applies to a solver."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
from pydantic import PositiveInt, validate_call
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from bistable.callbacks import closed_forms, weights
from bistable.callbacks.divergence import diverged
from bistable.callbacks.gaps import gaps
from bistable.callbacks.stability import Stability
from bistable.metrics import KEYS, latest, summarise
from bistable.solvers.base import Solver

# Returns columns with one value for each group of copies.
Measurement = Callable[[Solver], dict[str, Tensor]]


def measurements_for(solver: Solver) -> list[Measurement]:
    candidates: list[tuple[Measurement, bool]] = [
        (gaps, True),
        (weights.separation, weights.reweights(solver) and solver.data.split.noise > 0),
        (Stability(solver), solver.data.neighbours > 0),
        (closed_forms.hypergradient_error, closed_forms.has_exact_hypergradient(solver)),
        (closed_forms.excess_loss, closed_forms.has_excess_loss(solver)),
    ]
    return [measurement for measurement, applies in candidates if applies]


class Evaluation(Callback):
    """Measures at k = 0, after `every` steps each, and at the end.

    `metrics` has the rows of a run's `metrics.csv`. Their means go to the trainer's loggers.
    Training stops once every repeat has diverged.
    """

    @validate_call
    def __init__(self, every: PositiveInt = 100) -> None:
        self.every = every
        self.metrics = pd.DataFrame()
        self._measurements: list[Measurement] = []

    @property
    def k(self) -> int:
        """The step of the latest evaluation, and -1 before the first."""
        return int(self.metrics["k"].iloc[-1]) if len(self.metrics) else -1

    @property
    def all_diverged(self) -> bool:
        return len(self.metrics) > 0 and bool(latest(self.metrics)["diverged"].all())

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        # An earlier, shorter run may have ended between two evaluations.
        if self.k > 0 and self.k % self.every:
            self.metrics = self.metrics[self.metrics["k"] < self.k]
        self.on_train_batch_end(trainer, solver)

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        if solver.k % self.every == 0:
            self.on_train_end(trainer, solver)

    def on_train_end(self, trainer: Trainer, solver: Any) -> None:
        if self.measure(solver):
            for logger in trainer.loggers:
                means = summarise(latest(self.metrics))
                logger.log_metrics({name: e.mean for name, e in means.items()}, step=solver.k)
            trainer.should_stop |= self.all_diverged

    @torch.no_grad()
    def measure(self, solver: Solver) -> bool:
        """Add the rows for the solver's step, unless they are there. Returns whether it did."""
        if solver.k == self.k:
            return False
        self._measurements = self._measurements or measurements_for(solver)
        repeats = solver.data.repeats
        columns = {
            name: values.cpu().double().reshape(repeats, -1).mean(dim=1).numpy()
            for measurement in self._measurements
            for name, values in measurement(solver).items()
        }
        rows = pd.DataFrame({"k": solver.k, "repeat": range(repeats)} | columns)
        rows["diverged"] = diverged(solver, rows, self.metrics).astype(int)
        self.metrics = pd.concat([self.metrics, rows], ignore_index=True) if self.k >= 0 else rows
        return True

    def state_dict(self) -> dict[str, Any]:
        values = torch.tensor(self.metrics.to_numpy(dtype=float))
        return {"columns": list(self.metrics.columns), "values": values}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        metrics = pd.DataFrame(state_dict["values"].cpu().numpy(), columns=state_dict["columns"])
        self.metrics = metrics.astype({key: int for key in KEYS if key in metrics})
