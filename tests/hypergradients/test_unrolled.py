import pytest
import torch

from bistable import Level, Reweighting, Truncated, Unrolled
from bistable.core.memory import PeakMemory
from bistable.hypergradients.cg import ConjugateGradient
from bistable.hypergradients.direct import Direct
from bistable.hypergradients.neumann import Neumann
from bistable.problems import regimes
from bistable.problems.features import Features
from tests.support import (
    assert_matches_finite_differences,
    estimate_with,
    mlp,
    regression_replicas,
    replicas,
    solver_for,
)


@pytest.mark.parametrize(
    "problem", [Reweighting(mlp()), Reweighting(mlp(5, 4, activation="tanh")), Features(mlp(5))]
)
def test_matches_finite_differences_on_classifiers(problem):
    inner = Level(lr=0.3, batch_size=4, weight_decay=0.1, schedule="inverse_sqrt")
    solver = solver_for(replicas(repeats=2, swap=True), problem, T=4, inner=inner)
    assert_matches_finite_differences(Unrolled(), solver)


@pytest.mark.parametrize("name", ["Convex", "StronglyConvex", "NonConvex", "Holder"])
def test_matches_finite_differences_in_each_regime(name):
    solver = solver_for(regression_replicas(repeats=2), getattr(regimes, name)(), T=4)
    assert_matches_finite_differences(Unrolled(), solver)


@pytest.mark.parametrize("estimator", [Unrolled(1), Unrolled(3), Truncated(7), Truncated(99)])
def test_segments_and_full_truncation_change_nothing(estimator):
    problem = Features(mlp(5, batch_norm=True, dropout=0.3))
    solver = solver_for(replicas(repeats=2), problem, T=7)
    expected = estimate_with(Unrolled(), solver)
    torch.testing.assert_close(estimate_with(estimator, solver), expected, rtol=0, atol=1e-12)


def test_truncation_reaches_the_last_batches_only():
    solver = solver_for(replicas(sampling="epochs"), T=6)
    y, gradient = estimate_with(Truncated(2), solver)
    full_y, full = estimate_with(Unrolled(), solver)
    last = solver.inner_loop(0)[1].batch.positions[0, -8:]
    assert set(gradient["logits"][0].nonzero().flatten().tolist()) == set(last.tolist())
    torch.testing.assert_close(gradient["logits"][0, last], full["logits"][0, last])
    torch.testing.assert_close(y, full_y)


def peak(estimator, T):
    solver = solver_for(problem=Features(mlp(200)), T=T)
    y, steps = solver.inner_loop(0)
    with PeakMemory() as memory:
        estimator(solver.problem, solver.x, y, steps, solver.outer_batch(0))
    return memory.peak


@pytest.mark.parametrize(
    "estimator",
    [Truncated(2), ConjugateGradient(2, samples=8), Neumann(2, samples=8), Direct()],
)
def test_memory_is_flat_in_T(estimator):
    assert peak(estimator, 32) == peak(estimator, 8)


def test_segments_save_memory():
    assert peak(Unrolled(), 36) > 3 * peak(Unrolled(), 9)
    assert peak(Unrolled(6), 36) < peak(Unrolled(), 36) / 2
