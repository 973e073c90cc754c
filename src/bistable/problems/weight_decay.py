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

# Random search draws log-penalties this far around their start.
REACH = 5.0


class WeightDecay(ClassifierProblem):
    """g = loss + Σ exp(xⱼ) yⱼ² over all trained parameters, and f is the plain loss.

    Args:
        per: What has a penalty of its own. x names its entries `all`, or as the model names its
            layers or its parameters. A layer is a module that holds parameters itself.
        start_at: Where every xⱼ starts.
        ceiling: No penalty exceeds this over `inner.lr`; at 1, a penalty alone would make the
            inner steps diverge. Up to half of that a penalty is exp(xⱼ), and then it levels off.
    """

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
        self.search_range = start_at - REACH, start_at + REACH

    def prepare(self, data: Replicas) -> None:
        super().prepare(data)
        self.input_shape = data.input_shape

    def join(self, solver: Any) -> None:
        lr = solver.inner.lr  # no schedule exceeds it
        self._bend = math.log(self.ceiling / lr / 2) if self.ceiling and lr else math.inf

    def penalties(self, x: Tensor) -> Tensor:
        """exp(x) up to the bend, and from there with the same slope towards twice that value."""
        return x.clamp(max=self._bend).exp() * (2 - (-(x - self._bend).relu()).exp())

    def _owner(self, name: str) -> str:
        """The entry of x that penalises this parameter."""
        layer = name.rpartition(".")[0] or "model"
        return {"model": "all", "layer": layer, "parameter": name}[self.per]

    def start(self, data: Replicas) -> tuple[Params, Params]:
        y, x = self.classifier.start(), {}
        for name, value in trainable(y).items():
            shaped = value if self.per == "parameter" else torch.zeros(())
            x[self._owner(name)] = torch.full_like(shaped, self.start_at)
        return x, y

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        penalties = [self._penalty(x[self._owner(name)], w) for name, w in trainable(y).items()]
        return self.classifier.loss(y, batch, train=True) + torch.stack(penalties).sum(0)[:, None]

    def _penalty(self, x: Tensor, w: Tensor) -> Tensor:
        if self.per == "parameter":
            return _sums(self.penalties(x) * w * w)
        return self.penalties(x) * _sums(w * w)

    def parameters(self, x: Params, y: Params) -> Params:
        return y

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        x = {name: v.where(v <= self._bend, self.penalties(v).log()) for name, v in x.items()}
        means = {name: _sums(value) / value[0].numel() for name, value in x.items()}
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


def _sums(values: Tensor) -> Tensor:
    """One for each replica, whatever the layout in memory, without a copy."""
    return values.sum(dim=tuple(range(1, values.ndim))) if values.ndim > 1 else values
