"""Learning the weight decay: hyperparameter optimization as in Bao et al. (2021)."""

import math
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor

from bistable.core.params import Params, trainable
from bistable.core.settings import STRICT
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.measurements.learned import Learned
from bistable.models.building import Model
from bistable.models.zoo.mlp import MLP
from bistable.problems.classification import ClassifierProblem

# Random search draws log-penalties within this distance of their start.
SEARCH_RADIUS = 5.0


class WeightDecay(ClassifierProblem):
    """Learns the logarithms x of the penalties on the parameters y of a model.

    g = loss + Σ exp(xⱼ) yⱼ² over all trained parameters, and f is the loss without penalties.

    Args:
        model: Builds the module, as in `Classification`.
        per: Whether there is one penalty for the model, for each layer, or for each entry of each
            parameter. The keys of x are `all`, the layers' names or the parameters' names. A layer
            is a module that holds parameters itself.
        start_at: The initial value of every xⱼ.
        ceiling: Penalties stay below `ceiling / inner.lr`. At a ceiling of 1, a penalty alone could
            make the inner steps diverge. A penalty is exp(xⱼ) up to half of the limit, and then
            levels off. None sets no limit.
    """

    #: The x at which a penalty starts to level off.
    _bend = math.inf

    @validate_call(config=STRICT)
    def __init__(
        self,
        model: Model = MLP,
        per: Literal["model", "layer", "parameter"] = "layer",
        start_at: float = -7.0,
        ceiling: PositiveFloat | None = 0.25,
    ) -> None:
        super().__init__(model)
        self.per, self.start_at, self.ceiling = per, start_at, ceiling
        self.search_range = start_at - SEARCH_RADIUS, start_at + SEARCH_RADIUS

    def prepare(self, data: Replicas) -> None:
        super().prepare(data)
        self.input_shape = data.input_shape

    def join(self, solver: Any) -> None:
        lr = solver.inner.lr  # no built-in schedule exceeds it
        self._bend = math.log(self.ceiling / lr / 2) if self.ceiling and lr else math.inf

    def penalties(self, x: Tensor) -> Tensor:
        """Return exp(x) up to the bend. Beyond it, level off smoothly towards twice that value."""
        return x.clamp(max=self._bend).exp() * (2 - (-(x - self._bend).relu()).exp())

    def _penalty_name(self, name: str) -> str:
        """Return the key of x that penalises the parameter `name`."""
        layer = name.rpartition(".")[0] or "model"
        return {"model": "all", "layer": layer, "parameter": name}[self.per]

    def start(self, data: Replicas) -> tuple[Params, Params]:
        y, x = self.classifier.start(), {}
        for name, value in trainable(y).items():
            shaped = value if self.per == "parameter" else torch.zeros(())
            x[self._penalty_name(name)] = torch.full_like(shaped, self.start_at)
        return x, y

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        penalties = [
            self._penalty(x[self._penalty_name(name)], w) for name, w in trainable(y).items()
        ]
        return self.classifier.loss(y, batch, train=True) + torch.stack(penalties).sum(0)[:, None]

    def _penalty(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the penalty term of one parameter `w`, shaped (replicas,)."""
        if self.per == "parameter":
            return _sum_per_replica(self.penalties(x) * w * w)
        return self.penalties(x) * _sum_per_replica(w * w)

    def parameters(self, x: Params, y: Params) -> Params:
        return y

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        """Return the mean log-penalties, also by input or pixel if the first layer allows."""
        x = {name: v.where(v <= self._bend, self.penalties(v).log()) for name, v in x.items()}
        means = {name: _sum_per_replica(value) / value[0].numel() for name, value in x.items()}
        if self.per != "parameter":
            return {"log-penalty": means}
        shown: dict[str, Learned] = {"mean log-penalty": means}
        first, shape = next(iter(x.values())), self.input_shape
        if first.ndim == 3 and first.shape[2] == math.prod(shape):  # a linear layer on the inputs
            by_input = first.mean(dim=1)
            if len(shape) == 3:
                shown["mean log-penalty by pixel"] = by_input.unflatten(1, shape).mean(dim=1)
            else:
                shown["mean log-penalty by input"] = {float(i): v for i, v in enumerate(by_input.T)}
        return shown


def _sum_per_replica(values: Tensor) -> Tensor:
    """Sum over all axes but the first. Unlike flattening, this never copies."""
    return values.sum(dim=tuple(range(1, values.ndim))) if values.ndim > 1 else values
