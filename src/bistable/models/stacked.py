"""A plain MLP for all replicas at once."""

from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bistable.data.batch import Batch
from bistable.kernels.arguments import GROUP, Gathered, Layer, room_to_gather, usable
from bistable.kernels.threads import for_replicas
from bistable.models.mlp import ACTIVATIONS, MLP
from bistable.models.network import Network
from bistable.models.params import Params

# Skipping zeros pays for finding them when the first layer is at least this wide.
SPARSE_FROM_WIDTH = 32


class StackedMLP(Network):
    """One batched product for each layer. Without a gradient, the first skips the inputs' zeros."""

    def __init__(self, build: Callable[[], nn.Module], module: MLP) -> None:
        super().__init__(build, module)
        self.layers = [(f"{name}.weight", f"{name}.bias") for name in module.linears]
        self.activation = module.activation
        self._activate = ACTIVATIONS[module.activation]()
        self._shapes = {name: value.shape for name, value in module.named_parameters()}
        #: Of the inputs, and of each layer's outputs.
        self.widths = [self._shapes[self.layers[0][0]][1]]
        self.widths += [self._shapes[bias][0] for _, bias in self.layers]

    def start(self) -> Params:
        """The first layer is stored feature by feature, as the kernels read it."""
        params, first = super().start(), self.layers[0][0]
        return params | {first: params[first].mT.contiguous().mT}

    def laid_out(self, params: Params, batch: Batch) -> Params:
        """The parameters stored as `start` stores them; copies only of those that are not."""
        result, first = dict(params), self.layers[0][0]
        for name, shape in self._shapes.items():
            value = params[name].detach()
            if value.shape != (len(batch.targets), *shape):
                raise ValueError(f"{name} has shape {tuple(value.shape)}, which does not fit")
            result[name] = value.mT.contiguous().mT if name == first else value.contiguous()
        return result

    def __call__(
        self, params: MutableMapping[str, Tensor], batch: Batch, train: bool = False
    ) -> Tensor:
        (W, b), *rest = ((params[w].mT, params[b][:, None]) for w, b in self.layers)
        pool = batch.pool
        if (W.requires_grad or b.requires_grad) and torch.is_grad_enabled():
            values = torch.baddbmm(b, batch.inputs.flatten(2), W)
        elif W.shape[2] >= SPARSE_FROM_WIDTH and usable(pool.device, pool.dtype) and pool.sparse:
            values = _skipping_zeros(batch, W.detach(), b.detach())
        else:
            values = batch.matrices.times(W.detach()) + b
        for W, b in rest:
            values = torch.baddbmm(b, self._activate(values), W)
        return values


def _skipping_zeros(batch: Batch, W: Tensor, b: Tensor) -> Tensor:
    """U W + b."""
    (inputs, rows), (_, features, width) = batch.in_place(), W.shape
    inputs.require(features)
    count = max(len(rows), len(W))
    result = W.new_empty(count, len(batch), width)
    Z, weights, bias = result.numpy(), W.numpy(), b.expand(len(W), 1, width).numpy()

    def arguments(r: int, U: Gathered) -> tuple[Any, ...]:
        at = r * len(weights) // count
        layer = Layer(np.ascontiguousarray(weights[at]), np.ascontiguousarray(bias[at]))
        return Z[r], inputs, rows[r * len(rows) // count], layer, U

    for_replicas(
        "first_layer.outputs", count, arguments, lambda: room_to_gather(GROUP, features, 0, W.dtype)
    )
    return result
