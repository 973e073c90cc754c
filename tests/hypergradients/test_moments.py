"""Momentum and Adam on the inner level."""

import io
from functools import partial

import pytest
import torch

import bistable
from bistable import TSGD, UD, InputError, Level, Reweighting, Truncated, Unrolled
from bistable.hypergradients.finite_difference import FiniteDifference
from bistable.hypergradients.forward import Forward
from bistable.plugins.fastpath.lowrank import LowRank
from bistable.problems.features import Features
from tests.support import (
    assert_matches_finite_differences,
    estimate_with,
    final,
    mlp,
    replicas,
    solver_for,
    train,
)

COMMON = {"batch_size": 4, "weight_decay": 0.1, "schedule": "inverse_sqrt"}
RULES = {
    "momentum": Level(lr=0.2, momentum=0.8, **COMMON),
    "adam": Level(lr=0.05, optimizer="adam", betas=(0.8, 0.9), eps=1e-3, **COMMON),
    "adamw": Level(lr=0.05, optimizer="adamw", betas=(0.8, 0.9), eps=1e-3, **COMMON),
}
TORCH = {
    "momentum": partial(torch.optim.SGD, momentum=0.8),
    "adam": partial(torch.optim.Adam, betas=(0.8, 0.9), eps=1e-3),
    "adamw": partial(torch.optim.AdamW, betas=(0.8, 0.9), eps=1e-3),
}
each_rule = pytest.mark.parametrize("rule", RULES)


@each_rule
@pytest.mark.parametrize("kind", [TSGD, UD])
@pytest.mark.parametrize(
    "estimator", [None, Unrolled(2), Truncated(1), FiniteDifference(), Forward()]
)
def test_the_steps_are_those_of_torch_optim(rule, kind, estimator):
    solver = solver_for(
        replicas(repeats=2), kind=kind, T=3, inner=RULES[rule], outer=Level(lr=0),
        hypergradient=estimator,
    )  # fmt: skip
    y = {name: value.clone().requires_grad_() for name, value in solver.y.items()}
    optimizer = TORCH[rule](y.values(), lr=1, weight_decay=0.1)
    for n, t in enumerate(range(6 if kind is UD else 0, 9), 1):
        batch = solver.data.draw("train", 4, range(t, t + 1))
        optimizer.zero_grad()
        solver.problem.inner_loss(solver.x, y, batch).mean(dim=1).sum().backward()
        optimizer.param_groups[0]["lr"] = RULES[rule].lr / n**0.5
        optimizer.step()
    train(solver, 3)
    torch.testing.assert_close(solver.output()["y"], y, rtol=0, atol=1e-12)


@each_rule
@pytest.mark.parametrize("estimator", [Unrolled(), Unrolled(2)])
@pytest.mark.parametrize("problem", [Reweighting(mlp(5)), Features(mlp(5, batch_norm=True))])
def test_hypergradients_match_finite_differences(rule, estimator, problem):
    solver = solver_for(replicas(repeats=2), problem, T=5, inner=RULES[rule])
    assert_matches_finite_differences(estimator, solver)


def test_adam_has_a_derivative_where_a_feature_is_always_zero():
    data = replicas()
    data.pool.inputs[:, 0] = 0
    solver = solver_for(data, T=3, inner=Level(lr=0.05, optimizer="adam"))
    assert_matches_finite_differences(Unrolled(), solver)


@pytest.mark.parametrize("inner", [Level(lr=0.2, **COMMON), *RULES.values()])
@pytest.mark.parametrize("problem", [Reweighting(mlp(5, activation="tanh")), Features(mlp(5))])
def test_finite_difference_is_the_last_step_unrolled(inner, problem):
    solver = solver_for(replicas(repeats=2, swap=True), problem, T=3, inner=inner)
    exact, close = (estimate_with(e, solver) for e in (Truncated(1), FiniteDifference(1e-6)))
    torch.testing.assert_close(close, exact, rtol=1e-5, atol=1e-9)


@pytest.mark.slow
@each_rule
def test_the_state_resumes_and_compiles(rule, monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)
    whole, first, second, compiled = (
        solver_for(replicas(neighbours=1), T=2, inner=RULES[rule]) for _ in range(4)
    )
    compiled.compile()
    train(first, 2)
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    train(second, 2), final(whole, 4), final(compiled, 4)
    torch.testing.assert_close(second.variables(), whole.variables(), rtol=0, atol=0)
    torch.testing.assert_close(compiled.variables(), whole.variables(), rtol=0, atol=1e-11)


class ByHand(bistable.BilevelSolver):
    def training_step(self, k):
        for batch, lr in self.inner_steps(k, taken=k * self.T):
            self.y = bistable.added(self.y, self.g.gradient(self.x, self.y, batch)[1], -lr)
        self.finish_step()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inner": RULES["adam"], "hypergradient": LowRank()}, "lowrank is for plain inner steps"),
        ({"inner": RULES["momentum"], "kind": ByHand}, "ByHand does not step y by `descend`"),
        ({"inner": RULES["adamw"], "hypergradient": bistable.Neumann()}, "optimizer=adamw the"),
        ({"inner": RULES["adamw"], "kind": bistable.AmIGO}, "AmIGO here needs a y that minimises"),
        ({"outer": RULES["momentum"]}, "Use optimizer.momentum"),
    ],
)
def test_a_rule_that_would_have_no_effect_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        train(solver_for(**options), 1)
