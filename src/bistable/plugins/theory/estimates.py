"""Estimates of the constants, for losses that have no proven ones."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from bistable.core.params import Params, dot, gradient, leaves, scaled, trainable
from bistable.data.batch import Batch
from bistable.measurements.constants import Constants

POWER_ITERATIONS = 8


@torch.enable_grad()
def estimate_constants(
    loss: Callable[[Params, Batch], Tensor], point: Params, samples: Iterable[Batch]
) -> Constants:
    """The largest gradient norm and curvature at `point`, over batches of one sample each.

    The true constants are suprema over all points and samples, so these are too small.
    """
    params = leaves(trainable(point))
    lowest, steepest, sharpest = [], [], []
    for sample in samples:
        value = loss(point | params, sample)
        [slope] = gradient(value.sum(), params, create_graph=True)
        v = {name: part.detach() for name, part in slope.items()}
        norm = dot(v, v).sqrt()
        steepest.append(norm)
        for _ in range(POWER_ITERATIONS):
            unit = scaled(v, torch.where(norm > 0, 1 / norm, 0))
            [v] = gradient(dot(slope, unit).sum(), params, retain_graph=True)
            norm = dot(v, v).sqrt()
        sharpest.append(norm)
        lowest.append(value.detach().flatten())
    return Constants(
        lipschitz=torch.cat(steepest).max().item(),
        smooth=torch.cat(sharpest).max().item(),
        non_negative=bool(torch.cat(lowest).min() >= 0),
        exact=False,
    )
