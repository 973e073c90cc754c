"""The default estimator."""

from bistable.hypergradients.base import Hypergradient
from bistable.hypergradients.unrolled import Unrolled
from bistable.plugins.fastpath.lowrank import LowRank
from bistable.problems.base import Problem


class Auto(Unrolled):
    """`LowRank` where it applies, and otherwise `Unrolled`. Both give the same value."""

    name = "unrolled"

    def under_moments(self) -> Hypergradient:
        return Unrolled(self.segment)

    def suited_to(self, problem: Problem) -> Hypergradient:
        return LowRank() if LowRank.applies_to(problem) else self
