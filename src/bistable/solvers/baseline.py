"""Plain training, against which to compare the solvers that learn weights."""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.core.settings import STRICT, Level
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.hypergradients.base import descend
from bistable.problems.base import Problem
from bistable.solvers.weighting import WeightingSolver


class Baseline(WeightingSolver):
    """Trains the problem's model with fixed weights on the samples, and learns no x.

    Each of the K outer steps is T steps on y, so equal K and T mean as much training as under TSGD,
    on the same batches. The weights average 1 over the training set, so `inner.lr` means what it
    does in ordinary training.

    Time: T gradients, and no second derivative. Memory: one graph.

    Args:
        problem: A `ClassifierProblem` whose y is the model. Its x and its inner loss are not used.
        data: The replicas' sets of samples.
        T: The number of steps on y in each outer step.
        inner: The settings of the steps on y.
        kind: `uniform` weights all training samples alike. `val_only` trains on the validation set
            in their place. `oracle` gives no weight to the labels that were planted wrong.
            `inverse_frequency` gives each class the same total weight.
    """

    name = "baseline"
    has_control = False  # a control would be the run itself
    unsaved = ("weights",)

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Problem,
        data: Replicas,
        *,
        T: PositiveInt = 1,
        inner: Level,
        kind: Literal["uniform", "val_only", "oracle", "inverse_frequency"] = "uniform",
    ) -> None:
        super().__init__(problem, data, T=T, inner=inner, outer=Level(lr=0, batch_size=None))
        self.kind, self.y_meets_val = kind, kind == "val_only"
        self.ignores_val = not self.y_meets_val
        self.weights: Params = {}
        if kind == "oracle":
            self.weights = _for_each_replica(_right_labels(data), data)
        elif kind == "inverse_frequency":
            self.weights = _for_each_replica(_inverse_frequencies(data), data)

    def training_step(self, k: int) -> None:
        on = "val" if self.kind == "val_only" else "train"
        steps = self.inner_steps(k, taken=k * self.T, on=on)
        self.y = descend(self.weighted, self.weights, self.y, steps)
        self.finish_step()

    def sample_weights(self, output: dict[str, Params], batch: Batch) -> Tensor | None:
        """Return None, since no weights are learned that a metric could judge."""
        return None

    @property
    def perturbed_batch_size(self) -> int | None:
        return self.inner.batch_size


def _right_labels(data: Replicas) -> np.ndarray:
    """Return a mask of the training labels that were not planted wrong, (repeats, samples)."""
    if not data.split.noise:
        raise InputError(
            "solver.kind=oracle leaves out the labels that were planted wrong, and none were "
            "planted. Set data.noise above 0, or use solver.kind=uniform."
        )
    right = ~data.wrong_labels()
    if not right.any(axis=1).all():
        raise InputError("solver.kind=oracle has no right label to train on. Lower data.noise.")
    return right


def _inverse_frequencies(data: Replicas) -> np.ndarray:
    """Return 1 over the number of training samples with each one's label, (repeats, samples)."""
    if not data.num_classes:
        raise InputError(
            "solver.kind=inverse_frequency weights classes, and these data have none. "
            "Use solver.kind=uniform."
        )
    return np.stack([1 / np.bincount(labels)[labels] for labels in data.sets["train"].targets])


def _for_each_replica(weights: np.ndarray, data: Replicas) -> Params:
    """Scale each repeat's weights to a mean of 1, and return them as the x of a `WeightedLoss`."""
    weights = weights / weights.mean(axis=1, keepdims=True)
    weights = weights.repeat(len(data) // data.repeats, axis=0)
    return {"of_set": torch.from_numpy(weights).to(data.pool.device, data.pool.dtype)}
