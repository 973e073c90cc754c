"""Weights for the sources of the training data (Fan et al., 2024; Pan et al., 2024)."""

from typing import Any

import torch
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.measurements.columns import Measurement
from bistable.measurements.learned import Learned
from bistable.models.building import Model
from bistable.models.zoo.mlp import MLP
from bistable.plugins.language.next_token import NextToken
from bistable.plugins.language.shares import shares
from bistable.problems.classification import ClassifierProblem


class SourceWeights(ClassifierProblem):
    """x holds one logit for each group of training samples, and y is a model.

    With the shares w = softmax(x), g = Σₛ wₛ · (the mean loss on group s), and f is the loss on the
    target. That is the loss of `Classification`, or on text that of `NextToken`. Every drawn batch
    holds every group, so that a small share can recover.

    Args:
        check_causal: Whether to refuse a language model whose predictions depend on later tokens.
    """

    search_range = (-2.0, 2.0)
    #: Each group's part of each replica's training set, if batches are fixed parts of that set.
    parts: Tensor | None = None

    def __init__(self, model: Model = MLP, check_causal: bool = True) -> None:
        super().__init__(model)
        self._check_causal = check_causal

    def prepare(self, data: Replicas) -> None:
        self.names = data.stratify()
        if "next" in data.samples.fields:
            self.classifier = NextToken(self.classifier.model)
        super().prepare(data)

    def join(self, solver: Any) -> None:
        data, size, count = solver.data, solver.inner.batch_size, len(self.names)
        if solver.fixed_batches:
            groups = torch.from_numpy(data.samples.fields["group"][data.sets["train"].rows])
            parts = torch.stack([each.bincount().double() / len(each) for each in groups])
            parts = parts.to(data.pool.device, data.pool.dtype)
            self.parts = parts.repeat_interleave(len(data) // len(parts), dim=0)
        elif size is not None and size < count:
            raise InputError(
                f"Every batch must hold all {count} sources, and inner.batch_size={size} is too "
                f"small for that. Set it to {count} or more, or merge sources."
            )
        if isinstance(self.classifier, NextToken):
            self.classifier.try_model(data, size or data.size("train"), self._check_causal)

    def start(self, data: Replicas) -> tuple[Params, Params]:
        return {"logits": torch.zeros(len(self.names))}, self.classifier.start()

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """A sample weighs its group's share, over the group's part of the samples."""
        mixture, groups, parts = x["logits"].softmax(dim=1), batch["group"], self.parts
        if parts is None:
            each = torch.full_like(groups, 1 / len(batch), dtype=mixture.dtype)
            parts = torch.zeros_like(mixture).scatter_add(1, groups, each)
        weights = mixture.gather(1, groups) / parts.gather(1, groups)
        return weights * self.classifier.loss(y, batch, train=True)

    def parameters(self, x: Params, y: Params) -> Params:
        return y

    def measurements(self) -> list[Measurement]:
        return [shares, *super().measurements()]

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        return {"share": dict(zip(self.names, x["logits"].softmax(dim=1).T, strict=True))}
