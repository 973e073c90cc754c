"""MEHA, SRBA and PBGD's auxiliary step, against closed forms and their papers' formulas."""

import pytest
import torch

from bistable import MEHA, PBGD, SOBA, SRBA, InputError, Level, descend, dot, gradient, leaves
from bistable.core.params import added, cloned
from bistable.problems.features import Features
from bistable.problems.regimes import StronglyConvex
from bistable.training.fit import fit
from tests.support import mlp, regression_replicas, solver_for


def distance(kind, K, inner, outer, batch_size=None, **options):
    """From the closed form's x, relative to that of the start."""
    data, problem = regression_replicas(n_train=60, n_val=60), StronglyConvex(mu=0.3)
    inner, outer = (Level(lr=lr, batch_size=batch_size) for lr in (inner, outer))
    solver = kind(problem, data, inner=inner, outer=outer, **options)
    for k in range(K):
        solver.training_step(k)
    x, _ = problem.solution(data.look_up("train"), data.look_up("val"))
    return float((solver.x["x"] - x["x"]).norm() / x["x"].norm())


def test_srba_reaches_the_closed_form_on_small_batches_where_soba_does_not():
    assert distance(SRBA, 200, 0.4, 0.4, batch_size=16) < 1e-8
    assert distance(SOBA, 100, 0.4, 0.4, batch_size=16) > 1e-2


def test_srba_on_whole_sets_takes_the_steps_of_soba():
    levels = {"inner": Level(lr=0.2, batch_size=None), "outer": Level(lr=2.0, batch_size=None)}
    srba, soba = solver_for(kind=SRBA, period=3, **levels), solver_for(kind=SOBA, **levels)
    fit(srba, 5), fit(soba, 5)
    torch.testing.assert_close(srba.variables(), soba.variables(), rtol=0, atol=1e-12)


def test_the_bias_of_meha_falls_like_the_inverse_of_its_penalty():
    low, high = (distance(MEHA, 120, 0.8, c / 4, penalty=c, growth=0) for c in (16, 32))
    assert high < 0.02 and low / high == pytest.approx(2, rel=0.1)


def test_meha_descends_its_penalised_objective_in_the_papers_order():
    levels = {"inner": Level(lr=0.2, batch_size=None), "outer": Level(lr=0.5, batch_size=None)}
    options = {"gamma": 0.7, "penalty": 2, "auxiliary_lr": 0.3}
    solver = solver_for(problem=Features(mlp(4)), kind=MEHA, **options, **levels)
    problem, train, val = solver.problem, solver.data.look_up("train"), solver.data.look_up("val")
    x, y, theta = cloned(solver.x), cloned(solver.y), cloned(solver.y)

    def slopes(c):
        at_x, at_y, at_theta = leaves(x), leaves(y), leaves(theta)
        offset = added(at_theta, at_y, -1)
        envelope = problem.inner_loss(at_x, at_theta, train).mean() + dot(offset, offset) / 1.4
        f, g = problem.outer_loss(at_x, at_y, val), problem.inner_loss(at_x, at_y, train)
        return gradient((f.mean() / c + g.mean() - envelope).sum(), at_x, at_y, at_theta)

    for k in range(4):
        c = 2 * (k + 1) ** 0.25
        theta = added(theta, slopes(c)[2], 0.3)  # θ lowers the envelope, which is subtracted
        x = added(x, slopes(c)[0], -0.5)
        y = added(y, slopes(c)[1], -0.2)
    fit(solver, 4)
    torch.testing.assert_close((solver.x, solver.y, solver.theta), (x, y, theta))


def test_the_auxiliary_model_of_pbgd_has_its_own_step_size_under_the_inner_schedule():
    def pbgd(lr, **options):
        inner = Level(lr=lr, batch_size=4, schedule="inverse")
        return solver_for(kind=PBGD, T=3, inner=inner, **options)

    solver, fast, slow = pbgd(0.2, auxiliary_lr=0.01), pbgd(0.2), pbgd(0.01)
    expected = descend(slow.problem, slow.x, slow.y, slow.inner_steps(0, taken=0, extra=1)[:-1])
    fit(solver, 1), fit(fast, 1)
    torch.testing.assert_close(solver.z, expected)
    torch.testing.assert_close(solver.y, fast.y)
    with pytest.raises(InputError, match=r"inner\.lr"):
        pbgd(0, auxiliary_lr=0.01)
