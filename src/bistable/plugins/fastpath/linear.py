"""The derivatives of f and g in closed form, where samples are reweighted for a linear model."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Batch, Drawn
from bistable.distributed.sharding import current_sharding
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.fastpath.kernels.arguments import (
    Block,
    Layer,
    Standardisation,
    WeightedBatch,
    room,
)
from bistable.plugins.fastpath.kernels.threads import for_replicas
from bistable.problems.base import Problem
from bistable.problems.linear_cleaning import LinearCleaning
from bistable.problems.reweighting import Reweighting

# Samples that the kernel holds at a time.
BLOCK = 64


class ClosedForm:
    """Of g if `inner`, and otherwise of f. `names` are those of the weights and of any bias."""

    def __init__(
        self, inner: bool, names: tuple[str, ...], standard: Standardisation | None = None
    ) -> None:
        self.inner, self.names, self.standard = inner, names, standard

    @classmethod
    def of(cls, problem: Problem, inner: bool) -> "ClosedForm | None":
        """A subclass has none, since its losses may be others."""
        if type(problem) is LinearCleaning and problem.mean.is_cpu:
            mean, scale = (v.numpy()[:, 0] for v in (problem.mean, problem.scale))
            return cls(inner, ("weight",), Standardisation(mean, scale))
        if type(problem) is Reweighting and problem.classifier.classifies:
            engine = problem.classifier.network.engine
            if isinstance(engine, StackedMLP) and len(engine.layers) == 1:
                return cls(inner, engine.layers[0])
        return None

    def takes(self, x: Params, y: Params, v: Params, batch: Batch) -> bool:
        """The kernel trusts types and shapes. Whatever else a solver passes is left to autograd."""
        if not current_sharding().plain:
            return False
        if not (isinstance(batch, Drawn) and batch.pool.suits_kernels and batch.pool.features):
            return False
        if tuple(x) != ("logits",) or tuple(y) != self.names or (v and v.keys() != y.keys()):
            return False
        (W, *bias), count = y.values(), len(batch.seeds)
        return (
            W.ndim == 3
            and x["logits"].ndim == 2
            and len(W) == len(x["logits"]) == count
            and batch.targets.shape == batch.positions.shape == (count, len(batch))
            and batch.targets.dtype == batch.positions.dtype == torch.int64
            and all(b.shape == W.shape[:2] for b in bias)
            and all(value.shape == y[name].shape for name, value in v.items())
            and all(t.dtype == batch.pool.dtype for p in (x, y, v) for t in p.values())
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
        """The gradient for y, then Hv and Jv. Without a v, the last is the gradient for x."""
        assert isinstance(batch, Drawn)
        logits, dtype = x["logits"], batch.pool.dtype
        count, classes, features = y[self.names[0]].shape
        slope, Hv = ({name: _like(value) for name, value in p.items()} for p in (y, v))
        for_x, held = _like(logits), _array(logits)
        none, factors = held[:, :0], held[:0]
        if weights is not None and weights.shape == batch.targets.shape:
            factors = _array(weights.to(dtype))

        def layer(params: Params) -> Layer:
            if not params:
                return Layer(none[:0, None], none)
            W, *bias = (_array(params[name]) for name in self.names)
            return Layer(W, bias[0] if bias else none)

        labels, positions = _array(batch.targets), _array(batch.positions)
        given = (
            *(for_x.numpy(), layer(slope), layer(Hv)),
            *(held if self.inner else none, layer(y), layer(v), float(decay)),
            WeightedBatch(*batch.in_place(features), labels, positions, factors),
            self.standard or _as_they_are(features, dtype),
        )
        shares = min(count, torch.get_num_threads())

        def arguments(share: int, block: Block) -> tuple[Any, ...]:
            return *given, share, shares, block

        for_replicas("linear.derivatives", shares, arguments, _room, (features, classes, dtype))
        return slope, Hv, {"logits": for_x}


def _like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray((tensor.detach() if tensor.requires_grad else tensor).numpy())


@lru_cache(maxsize=2)
def _as_they_are(features: int, dtype: torch.dtype) -> Standardisation:
    zeros = torch.zeros(1, features, dtype=dtype, device="cpu").numpy()
    return Standardisation(zeros, zeros + 1)


def _room(features: int, classes: int, dtype: torch.dtype) -> Block:
    return Block(*room(dtype, (BLOCK, features), *[(BLOCK, classes)] * 4))
