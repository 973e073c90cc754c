"""A plain MLP for all replicas at once."""

from collections.abc import Mapping, MutableMapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from bistable.core.params import Params
from bistable.data.batch import Batch, Drawn
from bistable.models.runners.looped import Looped
from bistable.models.zoo.mlp import ACTIVATIONS, MLP
from bistable.plugins.fastpath.kernels.arguments import (
    CODES,
    GROUP,
    NONE,
    Gathered,
    Layer,
    Model,
    allocate_gathered,
    room,
)
from bistable.plugins.fastpath.kernels.threads import for_replicas

# Skipping zeros pays for finding them when the first layer is at least this wide.
SPARSE_FROM_WIDTH = 32


class StackedMLP(Looped):
    """One batched product for each layer. Without a gradient, sparse inputs go to a kernel."""

    def __init__(self, module: MLP) -> None:
        super().__init__(module)
        self.layers = [(f"{name}.weight", f"{name}.bias") for name in module.linears]
        self.activation = module.activation
        self._activate = ACTIVATIONS[module.activation]()
        self._shapes = {name: tuple(value.shape) for name, value in module.named_parameters()}
        #: Of the inputs, and of each layer's outputs.
        self.widths = (
            self._shapes[self.layers[0][0]][1],
            *(self._shapes[b][0] for _, b in self.layers),
        )

    def start(self, params: Params) -> Params:
        """A first layer that is not the last is stored feature by feature, as kernels read it."""
        (first, _), *rest = self.layers
        return params | {first: params[first].mT.contiguous().mT} if rest else params

    def __call__(
        self, params: MutableMapping[str, Tensor], batch: Batch, train: bool = False
    ) -> Tensor:
        layers = [(params[w].mT, params[b][:, None]) for w, b in self.layers]
        (W, b), *rest = layers
        tracked = any(_is_tracked(value) for pair in layers for value in pair)
        if (
            not tracked
            and self.widths[1] >= SPARSE_FROM_WIDTH
            and isinstance(batch, Drawn)
            and batch.pool.suits_kernels
            and batch.pool.sparse
        ):
            # The kernel's second layer is fast only where it is narrow, as the last one is.
            depth = 2 if len(layers) == 2 else 1
            values, rest = self._skipping_zeros(params, batch, depth), layers[depth:]
        elif _is_tracked(W):
            values = torch.baddbmm(b, batch.inputs.flatten(2), W)
        else:
            values = batch.matrices.times(W.detach()) + b
        for W, b in rest:
            values = torch.baddbmm(b, self._activate(values), W)
        return values

    def in_place(self, params: Params, dtype: torch.dtype, depth: int) -> list[Model]:
        """Each replica's first one or two layers as the kernels take them, in `params`' memory.

        A first layer that is not stored feature by feature is replaced by a copy that is.
        """
        arrays: list[np.ndarray] = []
        replicas = len(params[self.layers[0][0]])
        for name in chain(*self.layers[:depth]):
            value, shape = params[name], (replicas, *self._shapes[name])
            if value.shape != shape or value.dtype != dtype:
                raise ValueError(f"{name} must be {dtype} of shape {shape}")
            array = (value.detach() if value.requires_grad else value).numpy()
            array = array if arrays else array.swapaxes(1, 2)
            if not array[0].flags.c_contiguous or (replicas > 1 and array.strides[0] == 0):
                array = array.copy()
                params[name] = torch.from_numpy(array if arrays else array.swapaxes(1, 2))
            arrays.append(array)
        W, b, V, c = arrays if depth == 2 else (*arrays, arrays[0][:, :0], arrays[1])
        activation = CODES[self.activation] if depth == 2 else NONE
        return [
            Model(Layer(W[r], b[r, None]), Layer(V[r], c[r, None]), activation)
            for r in range(replicas)
        ]

    def _skipping_zeros(self, params: Mapping[str, Tensor], batch: Drawn, depth: int) -> Tensor:
        dtype = batch.pool.dtype
        models = self.in_place(dict(params), dtype, depth)
        inputs, rows = batch.in_place(self.widths[0])
        count = max(len(rows), len(models))
        result = torch.empty(count, len(batch), self.widths[depth], dtype=dtype, device="cpu")
        outputs = result.numpy()

        def arguments(r: int, space: tuple[Any, ...]) -> tuple[Any, ...]:
            model, listed = models[r * len(models) // count], rows[r * len(rows) // count]
            return outputs[r], model, inputs, listed, *space

        for_replicas("outputs.outputs", count, arguments, _room, (*self.widths[:2], dtype))
        return result


def _is_tracked(value: Tensor) -> bool:
    """Whether a derivative passes through it, in reverse mode or in forward mode."""
    if torch.is_grad_enabled() and value.requires_grad:
        return True
    return forward_ad.unpack_dual(value).tangent is not None


def _room(features: int, width: int, dtype: torch.dtype) -> tuple[Gathered, np.ndarray]:
    return allocate_gathered(GROUP, features, 0, dtype), room(dtype, (GROUP, width))[0]
