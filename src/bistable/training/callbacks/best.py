"""Each repeat's variables at the evaluation with its least `heldout_loss`."""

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
    """It keeps evaluations that are on schedule. A longer run would not have any other."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        self.k, self.loss = np.array(state.get("k", 0)), np.array(state.get("loss", math.inf))
        #: Those of the originals, with an axis of repeats. Frozen weights are left out.
        self.variables: dict[str, Params] = state.get("variables", {})

    def _beaten_by(self, rows: pd.DataFrame) -> np.ndarray:
        return np.asarray((rows["heldout_loss"] < self.loss) & (rows["diverged"] == 0))

    def offer(self, solver: Solver, rows: pd.DataFrame) -> None:
        """`rows` are those of the solver's present step."""
        better, now = self._beaten_by(rows), originals(solver)
        self.k = np.where(better, solver.k, self.k)
        self.loss = np.where(better, rows["heldout_loss"], self.loss)
        if not self.variables:
            frozen = frozen_weights(solver)
            self.variables = {
                part: {n: v.to("cpu", copy=True) for n, v in now[part].items() if n not in names}
                for part in now
                for names in [frozen.get(part, ())]
            }
        chosen = torch.from_numpy(np.flatnonzero(better))
        for part, params in self.variables.items() if len(chosen) else ():
            for name, value in params.items():
                value[chosen] = now[part][name][chosen].cpu()

    def steps(self, last: pd.DataFrame) -> list[int]:
        """`best_k`. The `last` evaluation counts too, since a checkpoint has its variables."""
        return list(np.where(self._beaten_by(last), last["k"], self.k).tolist())

    def state(self, last: pd.DataFrame) -> dict[str, Any]:
        plain = {"k": self.k.tolist(), "loss": self.loss.tolist(), "best_k": self.steps(last)}
        return plain | {"variables": self.variables}


def originals(solver: Solver) -> dict[str, Params]:
    """The variables of each repeat's original, in its first order."""
    data = solver.data
    return {
        part: {n: data.kinds.of("original", v.detach())[:: data.orders, 0] for n, v in p.items()}
        for part, p in solver.variables().items()
    }


def first_at_best(solver: Solver, evaluation: Any) -> Params:
    """The first repeat's variables at its `best_k`, or without folds, as they are now."""
    evaluation.measure(solver)
    parts = [*originals(solver).values()]
    if evaluation.best_k and evaluation.best_k[0] != solver.k:
        parts += evaluation.best.variables.values()
    return {name: value[0] for params in parts for name, value in params.items()}


class WriteBestModel(Callback):
    """Ends a run with `model.pt`, which is the first repeat's model at its `best_k`."""

    def __init__(self, folder: Path, evaluation: Any) -> None:
        self.folder, self.evaluation = folder, evaluation

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        held = first_at_best(solver, self.evaluation)
        for network in networks_of(getattr(solver, "problem", None))[:1]:
            found = {n.removeprefix(BUFFER): v for n, v in (network.constants | held).items()}
            names = tensors_of(network.module) | plain_tensors(network.module)
            if names.keys() <= found.keys():  # a problem may hold them under other names
                weights = {name: found[name].detach().to("cpu", copy=True) for name in names}
                checkpoint.save(self.folder / FINAL_MODEL, {"w": weights})
