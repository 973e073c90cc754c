"""Keeping each repeat's variables from the evaluation with its lowest `heldout_loss`."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer

from bistable.core.params import BUFFER, Params
from bistable.models.checks.hidden_state import plain_tensors
from bistable.models.network import networks_of
from bistable.models.restore import tensors_of
from bistable.runs import checkpoint
from bistable.runs.files import FINAL_MODEL
from bistable.solvers.base import Solver
from bistable.solvers.frozen import frozen_weights


class Best:
    """The best evaluation so far of each repeat: its step `k`, its `loss` and its `variables`.

    Only evaluations on the regular schedule are kept. A longer run would not have the others, and a
    continued run must equal it.

    Args:
        state: What the method `state` has returned, to continue a stored run.
    """

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        self.k, self.loss = np.array(state.get("k", 0)), np.array(state.get("loss", math.inf))
        #: The originals' variables, shaped (repeats, ...). Frozen weights are left out.
        self.variables: dict[str, Params] = state.get("variables", {})

    def _beaten_by(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a mask of the repeats that have not diverged, and have a new lowest loss."""
        return np.asarray((rows["heldout_loss"] < self.loss) & (rows["diverged"] == 0))

    def offer(self, solver: Solver, rows: pd.DataFrame) -> None:
        """Keep the variables of each repeat that has improved.

        `rows` has the metrics of the solver's current step, with a row for each repeat.
        """
        better, now = self._beaten_by(rows), originals(solver)
        self.k = np.where(better, solver.k, self.k)
        self.loss = np.where(better, rows["heldout_loss"], self.loss)
        if not self.variables:
            frozen = frozen_weights(solver)
            self.variables = {}
            for part, params in now.items():
                names = [name for name in params if name not in frozen.get(part, ())]
                self.variables[part] = {name: params[name].to("cpu", copy=True) for name in names}
        if not better.any():
            return
        improved = torch.from_numpy(np.flatnonzero(better))
        for part, params in self.variables.items():
            for name in params.keys() & now[part].keys():  # an earlier release may have kept more
                params[name][improved] = now[part][name][improved].cpu()

    def steps(self, last: pd.DataFrame) -> list[int]:
        """Return each repeat's best step, `best_k`.

        The `last` evaluation counts even if it is off the schedule, since the checkpoint has its
        variables.
        """
        return list(np.where(self._beaten_by(last), last["k"], self.k).tolist())

    def state(self, last: pd.DataFrame) -> dict[str, Any]:
        """Return what a checkpoint stores, given the metrics of the `last` evaluation."""
        numbers = {"k": self.k.tolist(), "loss": self.loss.tolist(), "best_k": self.steps(last)}
        return numbers | {"variables": self.variables}


def originals(solver: Solver) -> dict[str, Params]:
    """Return the variables of each repeat's original in its first order, as (repeats, ...)."""
    data = solver.data
    return {
        part: {n: data.kinds.of("original", v.detach())[:: data.orders, 0] for n, v in p.items()}
        for part, p in solver.variables().items()
    }


def first_at_best(solver: Solver, evaluation: Any) -> Params:
    """Return the first repeat's variables at its `best_k`, or without folds, its current ones."""
    evaluation.measure(solver)
    parts = [*originals(solver).values()]
    if evaluation.best_k and evaluation.best_k[0] != solver.k:
        parts += evaluation.best.variables.values()
    return {name: value[0] for params in parts for name, value in params.items()}


class WriteBestModel(Callback):
    """Writes `model.pt` at the end of a run: the first repeat's model at its `best_k`."""

    def __init__(self, folder: Path, evaluation: Any) -> None:
        self.folder, self.evaluation = folder, evaluation

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        best = first_at_best(solver, self.evaluation)
        networks = networks_of(getattr(solver, "problem", None))
        if not networks:
            return
        network = networks[0]
        tensors = {n.removeprefix(BUFFER): v for n, v in (network.constants | best).items()}
        names = tensors_of(network.module) | plain_tensors(network.module)
        if names.keys() <= tensors.keys():  # a problem may hold them under other names
            weights = {name: tensors[name].detach().to("cpu", copy=True) for name in names}
            checkpoint.save(self.folder / FINAL_MODEL, {"w": weights})
