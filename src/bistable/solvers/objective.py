"""The derivatives of f and g that solvers are written in."""

from typing import Any

import torch
from torch import Tensor

from bistable.core.counts import prepaid, spend
from bistable.core.params import Params, added, detached, dot, gradient, leaves, trainable
from bistable.data.batch import Batch
from bistable.hypergradients.base import total
from bistable.models.runners.compiled import CompiledStep
from bistable.plugins.fastpath.linear import ClosedForm
from bistable.problems.base import Problem


class Objective:
    """The mean of g if `inner`, or else of f, over a batch, plus `decay` · ‖y‖²/2.

    Its derivatives come from a closed form if there is one, or else from autograd, which
    `compile=true` compiles.

    Derivatives for y are for `trainable(y)`. As a module in training does, g updates the buffers
    of the y that it is given. `weights`, shaped (replicas, samples), multiply the losses, if
    there is one for each sample.
    """

    stateless = True

    def __init__(self, problem: Problem, inner: bool, decay: float = 0.0) -> None:
        self.problem, self.decay = problem, decay
        self.loss = problem.inner_loss if inner else problem.outer_loss
        self._closed = ClosedForm.of(problem, inner)
        self._compiled: CompiledStep | None = None

    def compile(self) -> None:
        self._compiled = CompiledStep(self._flat, self.problem, "a derivative")

    def gradient(
        self, x: Params, y: Params, batch: Batch, weights: Tensor | None = None
    ) -> tuple[Params, Params]:
        """The gradients for x and for y."""
        for_y, _, for_x = self.products(x, y, {}, batch, weights)
        return for_x, for_y

    def products(
        self, x: Params, y: Params, v: Params, batch: Batch, weights: Tensor | None = None
    ) -> tuple[Params, Params, Params]:
        """The gradient for y, and the gradients Hv for y and Jv for x of its product with v.

        With an empty v, the last is the gradient for x.
        """
        spend(gradients=1, products=bool(v))
        if self._closed and self._closed.takes(x, y, v, batch):
            return self._closed(x, y, v, batch, weights, self.decay)
        with prepaid():
            flat = self._by_autograd(x, y, v, batch, weights)
        y |= _part(flat, "buffers")
        return _part(flat, "slope"), _part(flat, "for_y"), _part(flat, "for_x")

    def _by_autograd(
        self, x: Params, y: Params, v: Params, batch: Batch, weights: Tensor | None
    ) -> Params:
        given = _joined(x=x, v=v, batch={} if weights is None else {"weights": weights})
        if self._compiled is None:
            with torch.enable_grad():
                return self._flat(given, y, batch)
        self._compiled.check_owner()
        return self._compiled(detached(given), detached(y), batch, 0.0)

    def _flat(self, given: Params, y: Params, batch: Batch, *_: Any) -> Params:
        """Compiled code takes two dictionaries of tensors, and returns one."""
        x, v, w = leaves(_part(given, "x")), detached(_part(given, "v")), leaves(trainable(y))
        old, y = y, y | w
        losses = self.loss(x, y, batch)
        weights = given.get("batch/weights")
        mean = total(
            losses if weights is None or weights.shape != losses.shape else losses * weights
        )
        buffers = {name: y[name] for name in y if name not in w and y[name] is not old[name]}
        if not v:
            for_x, for_y = gradient(mean, x, w)
            return detached(_joined(for_x=for_x, slope=self._decayed(for_y, w), buffers=buffers))
        [slope] = gradient(mean, w, create_graph=True)
        Jv, Hv = gradient(dot(slope, v).sum(), x, w)
        slope, Hv = self._decayed(slope, w), self._decayed(Hv, v)
        return detached(_joined(slope=slope, for_x=Jv, for_y=Hv, buffers=buffers))

    def _decayed(self, derivative: Params, of: Params) -> Params:
        return added(derivative, of, self.decay) if self.decay else derivative


def _joined(**parts: Params) -> Params:
    return {f"{part}/{name}": v for part, params in parts.items() for name, v in params.items()}


def _part(joined: Params, part: str) -> Params:
    start = f"{part}/"
    return {name.removeprefix(start): v for name, v in joined.items() if name.startswith(start)}
