"""Samples, gradients and Hessian-vector products, against counts by hand."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from bistable import (
    F2SA,
    SOBA,
    TSGD,
    TTSA,
    AmIGO,
    BilevelSolver,
    ConjugateGradient,
    Evaluation,
    Reweighting,
    Truncated,
    Unrolled,
)
from bistable.training.fit import fit
from tests.support import QUIET, SMALL, mlp, replicas, solver_for

COUNTS = ["samples", "gradients", "products"]


def per_step(solver, K=4):
    evaluation = Evaluation(2)
    fit(solver, K, [evaluation])
    timing = evaluation.timing.set_index("k")[COUNTS]
    assert not timing.loc[0].any() and timing.loc[K].equals(2 * timing.loc[K // 2])
    return (timing.loc[K] / K).tolist()


# Training batches have 4 samples, and validation batches 5.
@pytest.mark.parametrize("model", [mlp(), mlp(3), mlp(3, 3, 3)], ids=["closed", "fast", "autograd"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kind": TSGD, "T": 3}, [3 * 4 + 5, 3 + 1, 3]),
        ({"kind": TSGD, "T": 3, "hypergradient": Unrolled()}, [3 * 4 + 5, 3 + 1, 3]),
        ({"kind": TSGD, "T": 3, "hypergradient": Truncated(1)}, [3 * 4 + 5, 3 + 1, 1]),
        ({"kind": TSGD, "T": 3, "hypergradient": ConjugateGradient(6)}, [17, 3 + 2, 6 + 1]),
        ({"kind": SOBA}, [4 + 5, 2, 1]),
        ({"kind": AmIGO, "T": 2, "N": 3}, [(2 + 3 + 1) * 4 + 5, 2 + 4 + 1, 3 + 1]),
        ({"kind": F2SA, "T": 2}, [(2 * 2 + 1) * 4 + 3 * 5, 3 * 2 + 3, 0]),
        ({"kind": TTSA, "Q": 10}, [(1 + 4.5 + 1) * 4 + 5, 1 + 4.5 + 1 + 1, 4.5 + 1]),
    ],
)
def test_a_step_costs_one_replica_what_the_algorithm_says(model, options, expected):
    data = replicas(repeats=2, swap=True, folds=2)
    assert per_step(solver_for(data, Reweighting(model), **options)) == expected


class ByHand(BilevelSolver):
    """One step on y, and the gradient through it, with PyTorch's own functions alone."""

    def training_step(self, k):
        x, y = (
            {name: value.detach().requires_grad_() for name, value in part.items()}
            for part in (self.x, self.y)
        )
        g = self.problem.inner_loss(x, y, self.inner_steps(k, taken=k).batch).mean(dim=1).sum()
        slopes = torch.autograd.grad(g, list(y.values()), create_graph=True)
        y = {name: y[name] - 0.2 * slope for name, slope in zip(y, slopes, strict=True)}
        self.problem.outer_loss(x, y, self.outer_batch(k)).mean(dim=1).sum().backward()
        self.y = {name: value.detach() for name, value in y.items()}
        self.step_along({name: value.grad for name, value in x.items()}, 2.0)


class Functional(BilevelSolver):
    def training_step(self, k):
        zeta, xi = self.inner_steps(k, taken=k).batch, self.outer_batch(k)

        def f(x):
            g = torch.func.grad(lambda y: self.problem.inner_loss(x, y, zeta).mean(dim=1).sum())
            y = {name: self.y[name] - 0.2 * slope for name, slope in g(self.y).items()}
            return self.problem.outer_loss(x, y, xi).mean(dim=1).sum(), y

        gradient, y = torch.func.grad(f, has_aux=True)(self.x)
        self.y = {name: value.detach() for name, value in y.items()}
        self.step_along(gradient, 2.0)


class Borrowing(Reweighting):
    def outer_loss(self, x, y, batch):
        return super().outer_loss(x, y, batch) + 0 * self.inner_loss(x, dict(y), batch)


@pytest.mark.parametrize("kind", [ByHand, Functional])
@pytest.mark.parametrize("problem", [Reweighting, Borrowing])
def test_a_users_own_autograd_is_counted_and_not_changed(kind, problem):
    own, tsgd = solver_for(problem=problem(mlp(5)), kind=kind), solver_for()
    assert per_step(own) == per_step(tsgd) == [9, 2, 1]
    torch.testing.assert_close(own.variables(), tsgd.variables())


@pytest.mark.slow
def test_the_counts_go_on_in_a_continued_job_and_are_an_axis(bistable, report):
    given = [*SMALL, *QUIET, "eval_every=2", "T=3", "hydra.sweep.dir=out"]
    bistable("-m", "K=4,8", *given)
    timing = pd.read_csv("out/K=8/timing.csv")
    assert timing[COUNTS].to_numpy().tolist() == [[32 * k, 4 * k, 3 * k] for k in range(0, 9, 2)]
    assert report("out", "--x", "samples").code == 0
    assert b'"samples": [0.0, 64.0, 128.0, 192.0, 256.0]' in Path("out/report.html").read_bytes()
