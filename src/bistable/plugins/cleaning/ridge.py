"""Ridge regression on one-hot labels, whose leave-one-out predictions have a closed form."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from bistable.data.pool import Pool

# The most features of a ridge. Time is quadratic in the features, and linear in the samples.
LANDMARKS = 768
PENALTIES = np.logspace(-2, 2.5, 10).tolist()
# Samples gathered at a time.
CHUNK = 1024


def features(pool: Pool, rows: np.ndarray, landmarks: np.ndarray) -> list[Tensor]:
    """Return the Nyström features of a linear and of a Gaussian kernel, each (rows, features).

    Inputs are centred on the `landmarks`, and scaled so that those have a mean square norm of 1.
    Inputs with at most `LANDMARKS` entries are their own linear features.
    """

    def flat(some: np.ndarray) -> Tensor:
        return pool.gather(some).reshape(len(some), -1).float()

    raw = flat(landmarks[:LANDMARKS])
    centre = raw.mean(dim=0)
    scale = (raw - centre).double().square().sum(dim=1).mean().sqrt().item() or 1.0
    scaled_landmarks = (raw - centre) / scale
    narrow = scaled_landmarks.shape[1] <= LANDMARKS

    span = None
    if not narrow:
        span = scaled_landmarks.T @ _whitening(scaled_landmarks @ scaled_landmarks.T)
    whitening = _whitening(_gaussian(scaled_landmarks, scaled_landmarks))
    linear, gaussian = [], []
    for start in range(0, len(rows), CHUNK):
        inputs = (flat(rows[start : start + CHUNK]) - centre) / scale
        linear.append(inputs if span is None else inputs @ span)
        gaussian.append(_gaussian(inputs, scaled_landmarks) @ whitening)
    return [torch.cat(linear).cpu(), torch.cat(gaussian).cpu()]


def _gaussian(first: Tensor, second: Tensor) -> Tensor:
    return torch.exp(-torch.cdist(first, second).square().clamp(max=30))


def _whitening(kernel: Tensor) -> Tensor:
    """Return the inverse square root of a kernel matrix, without its numerical null space."""
    values, vectors = torch.linalg.eigh(kernel.double())
    kept = values > 1e-6 * values[-1].clamp(min=1)
    return (vectors[:, kept] / values[kept].sqrt()).float()


def out_of_fold(
    inputs: Tensor, targets: Tensor, weights: Tensor, folds: Sequence[np.ndarray]
) -> Tensor:
    """Return each sample's prediction by the weighted ridge of the other folds.

    The result is shaped (penalties, samples, classes). As in `leave_one_out`, the predictions keep
    the mean target of all samples, since a mean that lacked a fold's labels would reveal them.
    """
    predictions = targets.new_empty(len(PENALTIES), *targets.shape)
    mean = weights @ targets / weights.sum()
    for fold in folds:
        fitted_on, fit_weights = inputs[~fold], weights[~fold]
        centre = fit_weights @ fitted_on / fit_weights.sum()
        fitted_on = fitted_on - centre
        values, vectors = torch.linalg.eigh(fitted_on.T @ (fit_weights[:, None] * fitted_on))
        moments = vectors.T @ (fitted_on.T @ (fit_weights[:, None] * (targets[~fold] - mean)))
        inverses = 1 / (values.clamp(min=0) + values.new_tensor(PENALTIES)[:, None])
        held = (inputs[fold] - centre) @ vectors
        predictions[:, fold] = mean + held @ (inverses[:, :, None] * moments)
    return predictions


def leave_one_out(
    inputs: Tensor, targets: Tensor, weights: Tensor, originals: Tensor
) -> Iterator[Tensor]:
    """Yield, for each penalty, every sample's prediction by the weighted ridge of all the others.

    With f the fit to all samples and h the leverage, that is (f − h · target) / (1 − h). The
    intercept counts in h, or a flexible ridge could work a label out from the mean and the other
    labels. But the predictions keep the mean target of all samples, since a mean that lacked a
    label would reveal it too.

    Args:
        inputs: The features, shaped (samples, features).
        targets: The one-hot labels, shaped (samples, classes), as each result is.
        weights: The weight of each sample.
        originals: The position of each sample's first duplicate. Duplicates are merged into one
            sample with their mean target, and so are left out together.
    """
    kept, which = originals.unique(return_inverse=True)
    sums = targets.new_zeros(len(kept), targets.shape[1])
    sums.index_add_(0, which, weights[:, None] * targets)
    weights = which.bincount(weights)
    inputs, targets, fraction = inputs[kept], sums / weights[:, None], weights / weights.sum()
    mean = fraction @ targets
    inputs, targets = inputs - fraction @ inputs, targets - mean
    means = mean + (fraction / (1 - fraction).clamp(min=1e-6))[:, None] * targets
    values, vectors = torch.linalg.eigh(inputs.T @ (weights[:, None] * inputs))
    inputs = inputs @ vectors
    moments = inputs.T @ (weights[:, None] * targets)
    inverses = 1 / (values.clamp(min=0) + values.new_tensor(PENALTIES)[:, None])
    for inverse, leverage in zip(inverses, weights * (inverses @ inputs.square().T), strict=True):
        fitted, h = inputs @ (inverse[:, None] * moments), (leverage + fraction)[:, None]
        yield (means + (fitted - h * targets) / (1 - h).clamp(min=1e-6))[which]
