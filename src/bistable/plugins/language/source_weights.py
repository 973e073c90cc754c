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
    """The problem of learning how to mix the sources of the training data.

    x holds one logit for each source, which is a group of training samples, and y is a model. With
    the shares w = softmax(x), the inner loss is g = Σₛ wₛ · (the mean loss on source s), and the
    outer loss f is the loss on the target. The loss is that of `Classification`, or on text that of
    `NextToken`. Every drawn batch holds every source, so that a small share can recover.

    Args:
        model: The model to train, or a function that builds it.
        check_causal: Whether to refuse a language model whose predictions depend on later tokens.
    """

    search_range = (-2.0, 2.0)
    #: The fraction of each replica's training set that each source makes up, shaped (replicas,
    #: sources). It is set only if the solver cuts that set into fixed batches.
    parts: Tensor | None = None

    def __init__(self, model: Model = MLP, check_causal: bool = True) -> None:
        super().__init__(model)
        self._check_causal = check_causal

    def prepare(self, data: Replicas) -> None:
        """Make batches hold every source of `data`, and choose the loss that suits the data."""
        self.names = data.stratify()
        if "next" in data.samples.fields:
            self.classifier = NextToken(self.classifier.model)
        super().prepare(data)

    def join(self, solver: Any) -> None:
        """Check that the batches of `solver` can hold every source, and try a language model."""
        data, size, count = solver.data, solver.inner.batch_size, len(self.names)
        if solver.fixed_batches:
            groups = torch.from_numpy(data.samples.fields["group"][data.sets["train"].rows])
            fractions = torch.stack([each.bincount().double() / len(each) for each in groups])
            fractions = fractions.to(data.pool.device, data.pool.dtype)
            self.parts = fractions.repeat_interleave(len(data) // len(fractions), dim=0)
        elif size is not None and size < count:
            raise InputError(
                f"Every batch must hold all {count} sources, and inner.batch_size={size} is too "
                f"small for that. Set it to {count} or more, or merge sources."
            )
        if isinstance(self.classifier, NextToken):
            self.classifier.try_model(data, size or data.size("train"), self._check_causal)

    def start(self, data: Replicas) -> tuple[Params, Params]:
        """Return the initial x, which gives all sources equal shares, and the initial y."""
        return {"logits": torch.zeros(len(self.names))}, self.classifier.start()

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """Return each sample's weighted loss, shaped (replicas, samples).

        A sample's weight is its source's share, divided by the fraction of the samples that are
        from that source. So the mean over the samples estimates g.

        Args:
            x: The sources' "logits", shaped (replicas, sources).
            y: The model's parameters.
            batch: Training samples, whose field `group` has the source of each.
        """
        mixture, groups, fractions = x["logits"].softmax(dim=1), batch["group"], self.parts
        if fractions is None:
            per_sample = torch.full_like(groups, 1 / len(batch), dtype=mixture.dtype)
            fractions = torch.zeros_like(mixture).scatter_add(1, groups, per_sample)
        weights = mixture.gather(1, groups) / fractions.gather(1, groups)
        return weights * self.classifier.loss(y, batch, train=True)

    def parameters(self, x: Params, y: Params) -> Params:
        """Return the model's parameters, which are y."""
        return y

    def measurements(self) -> list[Measurement]:
        """Return the measurement of the sources' shares, and those of any classifier."""
        return [shares, *super().measurements()]

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        """Return each source's share by its name, as a tensor with a value for each replica."""
        return {"share": dict(zip(self.names, x["logits"].softmax(dim=1).T, strict=True))}
