"""Reverse mode through the end of the inner loop."""

from pydantic import PositiveInt, validate_call

from bistable.core.params import Params, detached
from bistable.data.batch import Batch
from bistable.hypergradients.base import Hypergradient, InnerSteps, descend
from bistable.hypergradients.unrolled import Unrolled
from bistable.problems.base import Problem


class Truncated(Hypergradient):
    """`Unrolled` through the last n = `steps` inner steps only (Shaban et al., 2019).

    Time: about T + 2n steps. Memory: n graphs, whatever T.

    Args:
        steps: How many of the last inner steps are differentiated.
    """

    name = "truncated"

    @validate_call
    def __init__(self, steps: PositiveInt = 4) -> None:
        self.steps = steps

    def steps_in_graph(self, batch_size: int) -> int:
        return self.steps

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        y = descend(problem, detached(x), y, inner[: -self.steps])
        return Unrolled()(problem, x, y, inner[-self.steps :], outer)
