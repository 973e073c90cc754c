"""Estimating the Lipschitz and smoothness constants of a loss that has no proven ones."""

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
    """Return the largest gradient norm and curvature of `loss` at `point`, over the `samples`.

    Each of the `samples` is a batch of one. The curvature is found by power iteration. The true
    constants are suprema over all points and samples, so these estimates are too small.
    """
    params = leaves(trainable(point))
    losses, gradient_norms, curvatures = [], [], []
    for sample in samples:
        value = loss(point | params, sample)
        [grad] = gradient(value.sum(), params, create_graph=True)
        v = {name: part.detach() for name, part in grad.items()}
        norm = dot(v, v).sqrt()
        gradient_norms.append(norm)
        for _ in range(POWER_ITERATIONS):
            unit = scaled(v, torch.where(norm > 0, 1 / norm, 0))
            [v] = gradient(dot(grad, unit).sum(), params, retain_graph=True)
            norm = dot(v, v).sqrt()
        curvatures.append(norm)
        losses.append(value.detach().flatten())
    return Constants(
        lipschitz=torch.cat(gradient_norms).max().item(),
        smooth=torch.cat(curvatures).max().item(),
        non_negative=bool(torch.cat(losses).min() >= 0),
        exact=False,
    )
