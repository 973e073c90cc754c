import pytest
import torch

from bistable import Reweighting
from bistable.core.params import added, dot, gradient, leaves
from bistable.problems.regimes import Convex, Holder, NonConvex, StronglyConvex
from tests.support import mlp, regression_replicas, replicas, solver_for


@pytest.mark.parametrize(
    "problem",
    [Convex(), StronglyConvex(), NonConvex(), Holder(0.5), Holder(0), Reweighting(mlp())],
)
def test_constants_bound_gradients_at_random_points(problem):
    make = replicas if isinstance(problem, Reweighting) else regression_replicas
    solver = solver_for(make(repeats=300), problem)
    constants, sample = solver.constants(), solver.data.draw("val", 1, range(1))
    torch.manual_seed(0)

    def at_random_point():
        x, y = (
            leaves({n: torch.randn_like(v) for n, v in p.items()}) for p in (solver.x, solver.y)
        )
        slopes = gradient(problem.outer_loss(x, y, sample).sum(), x, y)
        return x | y, slopes[0] | slopes[1]

    def norm(params):
        return dot(params, params).sqrt().detach()

    (a, slope_a), (b, slope_b) = at_random_point(), at_random_point()
    alpha, tau = constants.holder
    change = norm(added(slope_a, slope_b, -1)) / norm(added(a, b, -1)) ** alpha
    assert tau / 40 < change.max() <= tau + 1e-9
    if constants.lipschitz:
        assert constants.lipschitz * 0.6 < norm(slope_a).max() <= constants.lipschitz + 1e-9
