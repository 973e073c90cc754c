"""The default estimator."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy

from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.distributed.sharding import current_sharding
from bistable.hypergradients import factored
from bistable.hypergradients.base import Hypergradient, InnerSteps
from bistable.hypergradients.fast_paths import fast_paths_of
from bistable.hypergradients.forward import Forward
from bistable.hypergradients.unrolled import Unrolled
from bistable.models.network import networks_of
from bistable.models.runners.factored_weight import NeedsMatrix
from bistable.problems.base import Problem


class Auto(Unrolled):
    """The value of `Unrolled`, by the fastest way that applies.

    That is the estimator that a plugin offers for the problem, if there is one. Otherwise it is
    `Unrolled` with the model's large linear layers kept in factors.

    Args:
        segment: As in `Unrolled`. With a number, no layer is kept in factors. A plugin's estimator
            does not use it.
    """

    name = "unrolled"
    unsaved = ("_plans", "computed_by")
    #: How each weight is kept in factors, by its name in y.
    _plans: Mapping[str, factored.Plan] = {}

    def under_moments(self) -> Hypergradient:
        return Unrolled(self.segment)

    def suited_to(self, problem: Problem) -> Hypergradient:
        return fast_paths_of(problem).estimator or self

    def with_factors(
        self, problem: Problem, x: Params, y: Params, train: Batch, val: Batch
    ) -> "Auto":
        """Return a copy that keeps layers in factors, after a trial on one inner step's batch."""
        chosen = copy(self)
        applies = self.segment is None and networks_of(problem)
        chosen._plans = factored.plans_for(problem, x, y, train, val) if applies else {}
        count = len(chosen._plans)
        layers = "1 linear layer" if count == 1 else f"{count} linear layers"
        chosen.computed_by = f"autograd, with {layers} in factors" if count else "autograd"
        return chosen

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        if self._plans and inner.moments is None and current_sharding().plain:
            with suppress(NeedsMatrix):  # these batches take another way through the model
                return factored.hypergradient(self._plans, problem, x, y, inner, outer)
        return super().__call__(problem, x, y, inner, outer)


class ForwardForOneStep(Forward):
    """What `auto` becomes where T = 1 and forward mode is faster.

    Args:
        in_place_of: The estimator with the same value. A run records that one, and it takes over
            if a callback or a solver makes the inner loop longer.
    """

    name = "forward"

    def __init__(self, in_place_of: Hypergradient) -> None:
        self.in_place_of = in_place_of

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        estimate = super().__call__ if len(inner) == 1 else self.in_place_of
        return estimate(problem, x, y, inner, outer)
