"""Ridge regression on one-hot labels, whose leave-one-out predictions have a closed form."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from bistable.data.pool import Pool

# The most features of a ridge. Time grows with its square, and only linearly with the samples.
LANDMARKS = 768
PENALTIES = np.logspace(-2, 2.5, 10).tolist()
# Samples gathered at a time.
CHUNK = 1024


def features(pool: Pool, rows: np.ndarray, landmarks: np.ndarray) -> list[Tensor]:
    """Those of a linear kernel and of a Gaussian one, by Nyström's method.

    Inputs are centred on the `landmarks`, and scaled so that these have a mean square norm of 1.
    """

    def flat(some: np.ndarray) -> Tensor:
        return pool.gather(some).reshape(len(some), -1).float()

    raw = flat(landmarks[:LANDMARKS])
    centre = raw.mean(dim=0)
    scale = (raw - centre).double().square().sum(dim=1).mean().sqrt().item() or 1.0
    marks = (raw - centre) / scale
    narrow = marks.shape[1] <= LANDMARKS

    span = None if narrow else marks.T @ _whitening(marks @ marks.T)
    whitening = _whitening(_gaussian(marks, marks))
    linear, curved = [], []
    for start in range(0, len(rows), CHUNK):
        inputs = (flat(rows[start : start + CHUNK]) - centre) / scale
        linear.append(inputs if span is None else inputs @ span)
        curved.append(_gaussian(inputs, marks) @ whitening)
    return [torch.cat(linear).cpu(), torch.cat(curved).cpu()]


def _gaussian(first: Tensor, second: Tensor) -> Tensor:
    return torch.exp(-torch.cdist(first, second).square().clamp(max=30))


def _whitening(kernel: Tensor) -> Tensor:
    """The inverse root of a kernel matrix, without the directions that are mere rounding."""
    values, vectors = torch.linalg.eigh(kernel.double())
    kept = values > 1e-6 * values[-1].clamp(min=1)
    return (vectors[:, kept] / values[kept].sqrt()).float()


def out_of_fold(
    inputs: Tensor, targets: Tensor, weights: Tensor, folds: Sequence[np.ndarray]
) -> Tensor:
    """Return each sample's prediction by the weighted ridge of the other folds, for each penalty.

    As in `leave_one_out`, the predictions keep the mean of all samples, since a mean that lacked a
    fold's labels would betray them.
    """
    found = targets.new_empty(len(PENALTIES), *targets.shape)
    mean = weights @ targets / weights.sum()
    for fold in folds:
        own, counted = inputs[~fold], weights[~fold]
        centre = counted @ own / counted.sum()
        own = own - centre
        values, vectors = torch.linalg.eigh(own.T @ (counted[:, None] * own))
        moments = vectors.T @ (own.T @ (counted[:, None] * (targets[~fold] - mean)))
        inverses = 1 / (values.clamp(min=0) + values.new_tensor(PENALTIES)[:, None])
        held = (inputs[fold] - centre) @ vectors
        found[:, fold] = mean + held @ (inverses[:, :, None] * moments)
    return found


def leave_one_out(
    inputs: Tensor, targets: Tensor, weights: Tensor, originals: Tensor
) -> Iterator[Tensor]:
    """For each penalty, every sample's prediction by the weighted ridge of all the others.

    With f the fit to all samples and h the leverage, that is (f − h · target) / (1 − h). The
    intercept counts in h, or a flexible ridge would work a label out from the mean and the other
    labels. But the predictions keep the mean of all, since one that lacked a label would betray it
    too. Copies are merged into their original, with their mean target, and so left out together.
    """
    kept, which = originals.unique(return_inverse=True)
    sums = targets.new_zeros(len(kept), targets.shape[1])
    sums.index_add_(0, which, weights[:, None] * targets)
    weights = which.bincount(weights)
    inputs, targets, share = inputs[kept], sums / weights[:, None], weights / weights.sum()
    mean = share @ targets
    inputs, targets = inputs - share @ inputs, targets - mean
    means = mean + (share / (1 - share).clamp(min=1e-6))[:, None] * targets
    values, vectors = torch.linalg.eigh(inputs.T @ (weights[:, None] * inputs))
    inputs = inputs @ vectors
    moments = inputs.T @ (weights[:, None] * targets)
    inverses = 1 / (values.clamp(min=0) + values.new_tensor(PENALTIES)[:, None])
    for inverse, leverage in zip(inverses, weights * (inverses @ inputs.square().T), strict=True):
        fitted, h = inputs @ (inverse[:, None] * moments), (leverage + share)[:, None]
        yield (means + (fitted - h * targets) / (1 - h).clamp(min=1e-6))[which]
