import pytest
import torch

from bistable import ConjugateGradient, Level, Neumann, Unrolled
from bistable.problems.regimes import StronglyConvex
from tests.support import estimate_with, regression_replicas, solver_for


@pytest.mark.parametrize("decay", [0.0, 0.2])
@pytest.mark.parametrize("estimator", [ConjugateGradient(6), Neumann(120), Unrolled()])
def test_converges_to_the_closed_form(estimator, decay):
    data, problem = regression_replicas(repeats=3), StronglyConvex()
    inner = Level(lr=1.5, batch_size=None, weight_decay=decay)
    solver = solver_for(data, problem, T=120, inner=inner, outer=Level(lr=0, batch_size=None))
    solver.x["x"] += 0.5
    exact = problem.exact_hypergradient(solver.x, data.look_up("train"), data.look_up("val"), decay)
    torch.testing.assert_close(estimate_with(estimator, solver)[1], exact, rtol=0, atol=1e-9)


@pytest.mark.parametrize("iterations", [1, 5])
def test_cg_solves_scaled_identities_in_one_step_for_each_replica(iterations):
    b = {"y": torch.tensor([[1.0, 2.0], [3.0, -1.0], [0.0, 0.0]])}
    scale = torch.tensor([[1.0], [4.0], [2.0]])
    v = ConjugateGradient(iterations).solve(lambda v: {"y": scale * v["y"]}, b, lr=1)
    torch.testing.assert_close(v["y"], b["y"] / scale)


def test_cg_stops_at_negative_curvature_in_that_replica_alone():
    b, scale = {"y": torch.ones(2, 3)}, torch.tensor([[-1.0], [2.0]])
    v = ConjugateGradient().solve(lambda v: {"y": scale * v["y"]}, b, lr=1)
    assert v["y"].tolist() == [[0, 0, 0], [0.5, 0.5, 0.5]]
