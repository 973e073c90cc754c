"""The derivatives of f and g in closed form, where samples are reweighted for a linear model."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Batch, Drawn
from bistable.distributed.sharding import current_sharding
from bistable.hypergradients.fast_paths import ClosedForm
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.fastpath.arrays import KERNEL_DTYPES, batch_arrays
from bistable.plugins.fastpath.kernels.arguments import (
    Block,
    Layer,
    Standardisation,
    WeightedBatch,
    allocate_matrices,
)
from bistable.plugins.fastpath.kernels.threads import for_replicas
from bistable.problems.base import Problem
from bistable.problems.linear_cleaning import LinearCleaning
from bistable.problems.reweighting import Reweighting

# How many samples the kernel holds at a time.
BLOCK = 64


class LinearClosedForm(ClosedForm):
    """The derivatives of a linear classifier's cross-entropy, by a compiled kernel.

    Args:
        inner: True for g, in which σ(xᵢ) weights each sample, and False for f.
        names: The names in y of the weights and, if there is one, of the bias.
        standard: How the inputs are standardised, if they are.
    """

    def __init__(
        self, inner: bool, names: tuple[str, ...], standard: Standardisation | None = None
    ) -> None:
        self.inner, self.names, self.standard = inner, names, standard

    @classmethod
    def of(cls, problem: Problem, inner: bool) -> "LinearClosedForm | None":
        """Return the closed form of a prepared problem's g or f, or None if it has none.

        A subclass of a problem has none, since it may have other losses.
        """
        if type(problem) is LinearCleaning and problem.mean.is_cpu:
            if problem.mean.dtype not in KERNEL_DTYPES:
                return None
            mean, scale = problem.mean.numpy()[:, 0], problem.scale.numpy()[:, 0]
            return cls(inner, ("weight",), Standardisation(mean, scale))
        if type(problem) is Reweighting and problem.classifier.classifies:
            runner = problem.classifier.network.engine
            if isinstance(runner, StackedMLP) and len(runner.layers) == 1:
                return cls(inner, runner.layers[0])
        return None

    def takes(self, x: Params, y: Params, v: Params, batch: Batch) -> bool:
        """Return whether all types and shapes are right for the kernel, which checks none."""
        if not (current_sharding().plain and isinstance(batch, Drawn)):
            return False
        pool = batch.pool
        if not (pool.on_cpu and pool.dtype in KERNEL_DTYPES and pool.features):
            return False
        if tuple(x) != ("logits",) or tuple(y) != self.names or (v and v.keys() != y.keys()):
            return False
        W, *bias = y.values()
        replicas = len(batch.seeds)
        return (
            W.ndim == 3
            and x["logits"].ndim == 2
            and len(W) == len(x["logits"]) == replicas
            and batch.targets.shape == batch.positions.shape == (replicas, len(batch))
            and batch.targets.dtype == batch.positions.dtype == torch.int64
            and all(b.shape == W.shape[:2] for b in bias)
            and all(value.shape == y[name].shape for name, value in v.items())
            and all(value.dtype == pool.dtype for part in (x, y, v) for value in part.values())
        )

    def __call__(
        self,
        x: Params,
        y: Params,
        v: Params,
        batch: Batch,
        weights: Tensor | None = None,
        decay: float = 0.0,
    ) -> tuple[Params, Params, Params]:
        assert isinstance(batch, Drawn)
        dtype = batch.pool.dtype
        replicas, classes, features = y[self.names[0]].shape
        slope = {name: _empty_like(value) for name, value in y.items()}
        Hv = {name: _empty_like(value) for name, value in v.items()}
        for_x = _empty_like(x["logits"])

        # The kernel takes an empty array for anything that is absent.
        logits = _array(x["logits"])
        no_columns, no_rows = logits[:, :0], logits[:0]
        factors = no_rows
        if weights is not None and weights.shape == batch.targets.shape:
            factors = _array(weights.to(dtype))

        def layer(params: Params) -> Layer:
            if not params:
                return Layer(no_columns[:0, None], no_columns)
            W, *bias = (_array(params[name]) for name in self.names)
            return Layer(W, bias[0] if bias else no_columns)

        labels, positions = _array(batch.targets), _array(batch.positions)
        outputs = for_x.numpy(), layer(slope), layer(Hv)
        inputs = (
            logits if self.inner else no_columns,
            layer(y),
            layer(v),
            float(decay),
            WeightedBatch(*batch_arrays(batch, features), labels, positions, factors),
            self.standard or _no_standardisation(features, dtype),
        )
        parts = min(replicas, torch.get_num_threads())  # each thread takes a range of replicas

        def arguments(part: int, block: Block) -> tuple[Any, ...]:
            return *outputs, *inputs, part, parts, block

        for_replicas("linear.derivatives", parts, arguments, _workspace, (features, classes, dtype))
        return slope, Hv, {"logits": for_x}


def _empty_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def _array(tensor: Tensor) -> np.ndarray:
    """Return a tensor as a contiguous array, without a copy if it is contiguous already."""
    return np.ascontiguousarray((tensor.detach() if tensor.requires_grad else tensor).numpy())


@lru_cache(maxsize=2)
def _no_standardisation(features: int, dtype: torch.dtype) -> Standardisation:
    """Return a mean of 0 and a scale of 1, which leave the inputs as they are."""
    zeros = torch.zeros(1, features, dtype=dtype, device="cpu").numpy()
    return Standardisation(zeros, zeros + 1)


def _workspace(features: int, classes: int, dtype: torch.dtype) -> Block:
    """Allocate one thread's workspace."""
    return Block(*allocate_matrices(dtype, (BLOCK, features), *[(BLOCK, classes)] * 4))
