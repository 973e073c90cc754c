"""The forward pass of a plain MLP by a kernel that skips the zeros of sparse inputs."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.data.batch import Batch, Drawn
from bistable.models.network import Network
from bistable.models.runners.looped import Held
from bistable.models.runners.stacked import StackedMLP, is_differentiated
from bistable.plugins.fastpath.arrays import KERNEL_DTYPES, batch_arrays, model_arrays
from bistable.plugins.fastpath.kernels.arguments import (
    GROUP,
    Gathered,
    allocate_gathered,
    allocate_matrices,
)
from bistable.plugins.fastpath.kernels.threads import for_replicas

# Skipping zeros pays for finding them when the first layer is at least this wide.
SPARSE_FROM_WIDTH = 32

Workspace = tuple[Gathered, np.ndarray]


class SparseForward:
    """Computes an MLP's outputs on sparse inputs, where no derivative is needed."""

    def __init__(self, mlp: StackedMLP) -> None:
        self.mlp = mlp
        # How many layers the kernel computes. Its second layer is fast only if that is narrow, as
        # an output layer is.
        self.depth = 2 if len(mlp.layers) == 2 else 1

    @classmethod
    def of(cls, network: Network) -> "SparseForward | None":
        """Return the forward pass for a prepared network, or None if the kernel would not pay."""
        mlp = network.engine
        if isinstance(mlp, StackedMLP) and mlp.widths[1] >= SPARSE_FROM_WIDTH:
            return cls(mlp)
        return None

    def __call__(self, params: Held, batch: Batch, train: bool) -> Tensor | None:
        """Return the outputs, (replicas, samples, classes), or None to leave them to PyTorch."""
        for name in chain(*self.mlp.layers):
            if is_differentiated(params[name]):
                return None
        if not isinstance(batch, Drawn):
            return None
        if not (batch.pool.on_cpu and batch.pool.dtype in KERNEL_DTYPES and batch.pool.sparse):
            return None
        return self.mlp.finish(params, self._first_layers(params, batch), self.depth)

    def _first_layers(self, params: Held, batch: Drawn) -> Tensor:
        """Return the output of layer number `depth`, before its activation."""
        widths, dtype = self.mlp.widths, batch.pool.dtype
        models = model_arrays(self.mlp, dict(params), dtype, self.depth)
        inputs, lists = batch_arrays(batch, widths[0])
        count = max(len(lists), len(models))
        result = torch.empty(count, len(batch), widths[self.depth], dtype=dtype, device="cpu")
        outputs = result.numpy()

        def arguments(r: int, workspace: Workspace) -> tuple[Any, ...]:
            model, rows = models[r * len(models) // count], lists[r * len(lists) // count]
            return outputs[r], model, inputs, rows, *workspace

        for_replicas("outputs.outputs", count, arguments, _workspace, (*widths[:2], dtype))
        return result


def _workspace(features: int, width: int, dtype: torch.dtype) -> Workspace:
    """Allocate one thread's workspace: a group of samples, and the first layer's output on it."""
    gathered = allocate_gathered(GROUP, features, 0, dtype)
    [hidden] = allocate_matrices(dtype, (GROUP, width))
    return gathered, hidden
