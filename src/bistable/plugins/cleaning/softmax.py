"""Cross-fitted softmax regression, which with many classes gives sharper votes than a ridge."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bistable.core.signals import STOP
from bistable.plugins.cleaning.known import Known

FOLDS, ITERATIONS = 5, 20
# The L2 penalty. It is added to the sum of the losses, and suits inputs of mean square norm 1.
PENALTY = 0.1


def out_of_fold(inputs: Tensor, known: Known, weights: Tensor, classes: int) -> Tensor:
    """Return each sample's logits by the weighted regression of the other folds."""
    labels, logits = torch.from_numpy(known.labels).long(), inputs.new_empty(len(inputs), classes)
    for fold in known.folds(np.ones(len(known), dtype=bool), FOLDS):
        logits[fold] = inputs[fold] @ _fit(inputs[~fold], labels[~fold], weights[~fold], classes)
    return logits


def _fit(inputs: Tensor, labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    """Return the regression's coefficients, shaped (features, classes), found by L-BFGS."""
    coefficients = inputs.new_zeros(inputs.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [coefficients], max_iter=ITERATIONS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        STOP.check()
        optimizer.zero_grad()
        value = weights @ cross_entropy(inputs @ coefficients, labels, reduction="none")
        value = value + PENALTY * coefficients.square().sum() / 2
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return coefficients.detach()
