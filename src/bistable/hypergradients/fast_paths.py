"""What a plugin can compute faster than autograd for a problem, and how solvers find that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from bistable.core.params import Params
from bistable.core.registry import plugins
from bistable.data.batch import Batch
from bistable.models.network import Network
from bistable.models.runners.looped import FastForward

if TYPE_CHECKING:
    from bistable.hypergradients.base import Hypergradient


class ClosedForm(ABC):
    """The derivatives of the mean of f or of g over a batch, computed without autograd."""

    @abstractmethod
    def takes(self, x: Params, y: Params, v: Params, batch: Batch) -> bool:
        """Return whether it can compute the derivatives for these arguments of `__call__`.

        If not, autograd computes them. The answer must hold for every slice of the batch too.
        """

    @abstractmethod
    def __call__(
        self,
        x: Params,
        y: Params,
        v: Params,
        batch: Batch,
        weights: Tensor | None = None,
        decay: float = 0.0,
    ) -> tuple[Params, Params, Params]:
        """Return ∇_y of the mean loss, and the gradients Hv for y and Jv for x of ⟨∇_y, v⟩.

        Args:
            x: The outer variables, with a leading axis of replicas.
            y: The inner variables, likewise.
            v: A direction, shaped like the trainable part of y. If it is empty, Hv is not used,
                and the gradient for x takes the place of Jv.
            batch: The samples.
            weights: A factor on each sample's loss, shaped (replicas, samples).
            decay: The weight decay. It adds decay · y to the gradient, and decay · v to Hv.
        """


@dataclass(frozen=True)
class FastPaths:
    """What `Plugin.faster` returns. Each part must give autograd's values, up to rounding.

    Args:
        estimator: What `hypergradient=auto` uses in place of `Unrolled`, if the inner steps have
            no momentum, Adam or clipping.
        inner: The derivatives of g, for `descend` and for solvers that use `solver.g`.
        outer: The derivatives of f, for solvers that use `solver.f`.
        forwards: For any of the problem's networks, a function of (params, batch, train) that is
            tried before each forward pass. It returns the module's outputs, or None to decline.
    """

    stateless: ClassVar[bool] = True  # checkpoints leave it out

    estimator: Hypergradient | None = None
    inner: ClosedForm | None = None
    outer: ClosedForm | None = None
    forwards: Mapping[Network, FastForward] = field(default_factory=dict)


def attach_fast_paths(problem: Any) -> FastPaths:
    """Ask the plugins for the fast paths of a prepared problem, and keep them on the problem.

    Where several plugins offer the same part, an installed one goes before a built-in one.
    """
    kind = type(problem)
    estimator = inner = outer = None
    for plugin in plugins({"_target_": f"{kind.__module__}.{kind.__qualname__}"}):
        offer = plugin.faster(problem) or FastPaths()
        estimator = offer.estimator or estimator
        inner = offer.inner or inner
        outer = offer.outer or outer
        for network, forward in offer.forwards.items():
            network.engine.fast_forward = forward
    problem._fast_paths = attached = FastPaths(estimator, inner, outer)
    return attached


def fast_paths_of(problem: Any) -> FastPaths:
    """Return the fast paths of a prepared problem, and look them up if no solver has done so."""
    return getattr(problem, "_fast_paths", None) or attach_fast_paths(problem)
