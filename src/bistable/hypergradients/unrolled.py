"""Reverse mode through the inner steps: the reference for all other estimators."""

from pydantic import PositiveInt, validate_call

from bistable.core.params import Params, added, detached, dot, gradient, leaves
from bistable.data.batch import Batch
from bistable.hypergradients.base import Hypergradient, InnerSteps, descend, total
from bistable.problems.base import Problem


class Unrolled(Hypergradient):
    """The derivative d/dx f(x, y_T(x)), by autograd through all steps (Franceschi et al., 2017).

    The start of the inner loop counts as a constant. Time: about 3T steps. Memory: T graphs.

    Args:
        segment: With a number s, only every s-th iterate is kept, and the steps between them are
            computed again on the way back. The value is the same. Time: about 4T steps. Memory:
            s graphs and T/s iterates, which is least near s = √T.
    """

    name = "unrolled"

    @validate_call
    def __init__(self, segment: PositiveInt | None = None) -> None:
        self.segment = segment

    def steps_in_graph(self, batch_size: int) -> int | None:
        return self.segment

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        segments = inner.split(self.segment or len(inner))
        starts = [y]
        for steps in segments[:-1]:
            starts.append(descend(problem, detached(x), starts[-1], steps))

        x = leaves(x)
        start, end, state = _unroll(problem, x, starts.pop(), segments.pop())
        last_y = detached(end)
        objective = total(problem.outer_loss(x, end, outer))
        inner.store_state(detached(state))

        # Go back one segment at a time. The adjoint is the gradient for a segment's start, and so
        # for the end of the segment before it. The first segment's start is a constant.
        result = None
        while True:
            carried = {name: v for name, v in start.items() if v.requires_grad} if segments else {}
            for_x, adjoint = gradient(objective, x, carried)
            result = for_x if result is None else added(result, for_x)
            if not segments:
                return last_y, result
            start, end, state = _unroll(problem, x, starts.pop(), segments.pop())
            objective = dot(adjoint, end | state).sum()


def _unroll(
    problem: Problem, x: Params, y: Params, steps: InnerSteps
) -> tuple[Params, Params, Params]:
    """Take the steps in a new autograd graph.

    Return the graph's leaves (y and the optimizer's state), the last y, and the last state.
    """
    y, state = leaves(y), leaves(steps.state(y))
    steps[:0].store_state(state)  # so that `descend` starts from these leaves
    end = descend(problem, x, y, steps, differentiable=True)
    end_state = steps[len(steps) :].state(end)
    return y | state, end, end_state
