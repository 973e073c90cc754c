"""The default estimator."""

from bistable.hypergradients.base import Hypergradient
from bistable.hypergradients.fast_paths import fast_paths_of
from bistable.hypergradients.unrolled import Unrolled
from bistable.problems.base import Problem


class Auto(Unrolled):
    """The estimator that a plugin offers for the problem, or else `Unrolled`, with the same value.

    Args:
        segment: As in `Unrolled`. A plugin's estimator does not use it.
    """

    name = "unrolled"

    def under_moments(self) -> Hypergradient:
        return Unrolled(self.segment)

    def suited_to(self, problem: Problem) -> Hypergradient:
        return fast_paths_of(problem).estimator or self
