"""The data cleaning task of benchmark_bilevel (Dagréou et al., 2022)."""

import math

import torch
from pydantic import validate_call
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.core.settings import STRICT
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.problems.base import Problem
from bistable.problems.classification import cross_entropy

# Training samples read at a time.
CHUNK = 1000


class LinearCleaning(Problem):
    """`Reweighting` for a linear model that has no bias and starts at 0.

    Each repeat standardises the features by its own training set.

    Args:
        start_at: The initial logit of every sample's weight.
    """

    unsaved = ("mean", "scale")

    @validate_call(config=STRICT)
    def __init__(self, start_at: float = -2.0) -> None:
        self.start_at = start_at

    def prepare(self, data: Replicas) -> None:
        if not data.num_classes:
            raise InputError("problem=linear_cleaning needs data with classes. Try data=mnist10k.")
        sums = torch.zeros(())
        for part in data.look_up("train").split(CHUNK):
            u = part.inputs.flatten(2).double()
            sums = sums + torch.stack([u.sum(dim=1), u.square().sum(dim=1)])
        mean, square = sums[:, :, None] / data.size("train")
        variance = square - mean.square()
        # A constant feature is not rescaled.
        scale = variance.where(variance > 1e-12 * square, 1).rsqrt()
        self.mean, self.scale = mean.to(data.pool.dtype), scale.to(data.pool.dtype)

    def start(self, data: Replicas) -> tuple[Params, Params]:
        x = {"logits": torch.full((data.size("train"),), self.start_at)}
        return x, {"weight": torch.zeros(data.num_classes, math.prod(data.input_shape))}

    def logits(self, y: Params, batch: Batch) -> Tensor:
        """Return W ((u − mean) · scale) for each input u, shaped (replicas, samples, classes).

        It is cheaper to rescale the small matrix W than the samples.
        """
        by_group = y["weight"].unflatten(0, (len(self.scale), -1)) * self.scale[:, None]
        offset = (by_group * self.mean[:, None]).sum(dim=3, keepdim=True).flatten(0, 1)
        return (by_group.flatten(0, 1) @ batch.inputs.flatten(2).mT - offset).mT

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return x["logits"].gather(1, batch.positions).sigmoid() * self.outer_loss(x, y, batch)

    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return cross_entropy(self.logits(y, batch), batch.targets)

    def score(self, x: Params, y: Params, batch: Batch) -> dict[str, Tensor]:
        logits = self.logits(y, batch)
        wrong = logits.argmax(dim=-1) != batch.targets
        return {"loss": cross_entropy(logits, batch.targets), "error": wrong}

    def sample_weights(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return x["logits"].gather(1, batch.positions).double().sigmoid()
