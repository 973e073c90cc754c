"""Batch normalization whose running statistics stay in the autograd graph.

The outer loss uses the running statistics, and those depend on x through the inner iterates.
PyTorch updates them outside the graph, which would leave that path out of the hypergradient.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

LAYERS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def make_differentiable(module: nn.Module) -> set[str]:
    """Swap the forward pass of every such layer, and return the names of their statistics."""
    names = set()
    for prefix, layer in module.named_modules():
        if type(layer) in LAYERS and layer.track_running_stats:
            layer.forward = partial(_forward, layer)
            names |= {f"{prefix}.running_mean", f"{prefix}.running_var"}
    return names


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    mean, variance = layer.running_mean, layer.running_var
    if layer.training:
        count = inputs.numel() // inputs.shape[1]
        if count < 2:
            raise ValueError("batch normalization needs an inner.batch_size of at least 2")
        variance, mean = torch.var_mean(inputs, [0, *range(2, inputs.ndim)], correction=0)
        layer.num_batches_tracked = layer.num_batches_tracked + 1
        rate = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
        layer.running_mean = layer.running_mean.lerp(mean, rate)
        layer.running_var = layer.running_var.lerp(variance * count / (count - 1), rate)
    scale = torch.rsqrt(variance + layer.eps)
    scale = scale if layer.weight is None else scale * layer.weight
    shift = -mean * scale if layer.bias is None else layer.bias - mean * scale
    shape = [-1] + [1] * (inputs.ndim - 2)
    return torch.addcmul(shift.view(shape), inputs, scale.view(shape))
