"""Softmax regression, cross-fitted. Among many classes it tells unlikely from impossible ones."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bistable.core.signals import STOP
from bistable.plugins.cleaning.known import Known

FOLDS, ITERATIONS = 5, 20
# For inputs of mean square norm 1, against the sum of the losses.
PENALTY = 0.1


def out_of_fold(inputs: Tensor, known: Known, weights: Tensor, classes: int) -> Tensor:
    """Each sample's logits, by the weighted regression of the other folds."""
    labels, logits = torch.from_numpy(known.labels).long(), inputs.new_empty(len(inputs), classes)
    for fold in known.folds(np.ones(len(known), dtype=bool), FOLDS):
        logits[fold] = inputs[fold] @ _fit(inputs[~fold], labels[~fold], weights[~fold], classes)
    return logits


def _fit(inputs: Tensor, labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    slopes = inputs.new_zeros(inputs.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([slopes], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        STOP.check()
        optimizer.zero_grad()
        value = weights @ cross_entropy(inputs @ slopes, labels, reduction="none")
        value = value + PENALTY * slopes.square().sum() / 2
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return slopes.detach()
