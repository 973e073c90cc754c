"""The gradients and second-derivative products of f and g, from which solvers build their steps."""

from typing import Any

import torch
from torch import Tensor

from bistable.core.counts import prepaid, spend
from bistable.core.params import Params, added, detached, dot, gradient, leaves, trainable
from bistable.data.batch import Batch
from bistable.hypergradients.base import total
from bistable.hypergradients.fast_paths import fast_paths_of
from bistable.models.runners.compiled import CompiledStep
from bistable.problems.base import Problem


class Objective:
    """The mean of f or g over a batch, plus `decay` · ‖y‖²/2. A solver has them as `f` and `g`.

    The derivatives come from a plugin's closed form if there is one, and otherwise from autograd,
    which `compile=true` compiles. Derivatives for y are for `trainable(y)`. Like a module in
    training mode, g updates the buffers of the y that it is given.

    Args:
        problem: The prepared problem.
        inner: True for the inner loss g, and False for the outer loss f.
        decay: The weight decay on y.
    """

    stateless = True

    def __init__(self, problem: Problem, inner: bool, decay: float = 0.0) -> None:
        self.problem, self.decay = problem, decay
        self.loss = problem.inner_loss if inner else problem.outer_loss
        fast_paths = fast_paths_of(problem)
        self._closed_form = fast_paths.inner if inner else fast_paths.outer
        self._compiled: CompiledStep | None = None

    def compile(self) -> None:
        """Compile autograd's derivatives when they are first used."""
        self._compiled = CompiledStep(self._derivatives, self.problem, "a derivative")

    def gradient(
        self, x: Params, y: Params, batch: Batch, weights: Tensor | None = None
    ) -> tuple[Params, Params]:
        """Return the gradients for x and for y. The arguments are those of `products`."""
        for_y, _, for_x = self.products(x, y, {}, batch, weights)
        return for_x, for_y

    def products(
        self, x: Params, y: Params, v: Params, batch: Batch, weights: Tensor | None = None
    ) -> tuple[Params, Params, Params]:
        """Return the gradient ∇_y, and the gradients Hv for y and Jv for x of ⟨∇_y, v⟩.

        Args:
            x: The outer variables.
            y: The inner variables.
            v: A direction, shaped like `trainable(y)`. If it is empty, the gradient for x takes
                the place of Jv.
            batch: The samples.
            weights: A factor on each sample's loss, shaped (replicas, samples). It is ignored
                unless there is one loss for each sample.
        """
        spend(gradients=1, products=1 if v else 0)
        if self._closed_form and self._closed_form.takes(x, y, v, batch):
            return self._closed_form(x, y, v, batch, weights, self.decay)
        with prepaid():
            results = self._by_autograd(x, y, v, batch, weights)
        y |= _part(results, "buffers")
        return _part(results, "slope"), _part(results, "for_y"), _part(results, "for_x")

    def _by_autograd(
        self, x: Params, y: Params, v: Params, batch: Batch, weights: Tensor | None
    ) -> Params:
        given = _joined(x=x, v=v, batch={} if weights is None else {"weights": weights})
        if self._compiled is None:
            with torch.enable_grad():
                return self._derivatives(given, y, batch)
        self._compiled.check_owner()
        return self._compiled(detached(given), detached(y), batch, 0.0)

    def _derivatives(self, given: Params, y: Params, batch: Batch, *_: Any) -> Params:
        """Return the derivatives and the updated buffers, joined in one dictionary.

        `given` joins x, v and any weights, since a `CompiledStep` takes just two dictionaries.
        """
        x, v, w = leaves(_part(given, "x")), detached(_part(given, "v")), leaves(trainable(y))
        before, y = y, y | w
        losses = self.loss(x, y, batch)
        weights = given.get("batch/weights")
        if weights is not None and weights.shape == losses.shape:
            losses = losses * weights
        mean = total(losses)
        buffers = {name: y[name] for name in y if name not in w and y[name] is not before[name]}
        if not v:
            for_x, for_y = gradient(mean, x, w)
            return detached(_joined(for_x=for_x, slope=self._decayed(for_y, w), buffers=buffers))
        [slope] = gradient(mean, w, create_graph=True)
        Jv, Hv = gradient(dot(slope, v).sum(), x, w)
        slope, Hv = self._decayed(slope, w), self._decayed(Hv, v)
        return detached(_joined(slope=slope, for_x=Jv, for_y=Hv, buffers=buffers))

    def _decayed(self, derivative: Params, point: Params) -> Params:
        """Return `derivative` + decay · `point`."""
        return added(derivative, point, self.decay) if self.decay else derivative


def _joined(**parts: Params) -> Params:
    """Return the tensors of all parts in one dictionary, under keys of the form "part/name"."""
    return {f"{part}/{name}": v for part, params in parts.items() for name, v in params.items()}


def _part(joined: Params, part: str) -> Params:
    """Return one of the parts that `_joined` has put together."""
    prefix = f"{part}/"
    return {name.removeprefix(prefix): v for name, v in joined.items() if name.startswith(prefix)}
