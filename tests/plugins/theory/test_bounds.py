from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from bistable import SGD, Classification, Level, Reweighting
from bistable.core.params import leaves
from bistable.data.datasets.synthetic import logistic
from bistable.plugins.theory.checking import check_bounds
from bistable.plugins.theory.estimates import estimate_constants
from bistable.problems.regimes import Convex, Holder, NonConvex, StronglyConvex
from bistable.solvers.exact import Exact
from tests.support import mlp, regression_replicas, replicas, solver_for, train

COPIES = {"repeats": 30, "swap": True, "neighbours": 4}


def checked(solver, steps):
    table, refused = check_bounds(solver, train(solver, steps))
    return table.set_index("name"), refused


def regime(problem):
    return solver_for(regression_replicas(n_val=10, **COPIES), problem, T=2, outer=Level(lr=0.3))


@pytest.mark.parametrize(
    ("problem", "parts"),
    [
        (StronglyConvex(), ["II", "III"]),
        (Convex(), ["I", "II", "III"]),
        (NonConvex(), ["I", "II"]),
        (Holder(), ["III"]),
        (Holder(0), ["I", "III"]),
    ],
)
def test_theorem_one_holds_where_it_applies_and_refuses_elsewhere(problem, parts):
    table, refused = checked(regime(problem), 30)
    assert list(table.index) == [f"theorem1_{part}" for part in parts]
    assert len(refused) == 3 - len(parts)
    assert (table["measured"] > table["interval"]).all()
    assert (table["measured"] < table["bound"]).all() and set(table["holds"]) == {True}
    assert set(table["constants"]) == {"exact"}


def test_constants_that_are_too_small_fail():
    class Understated(Convex):
        def constants(self, data):
            return replace(super().constants(data), lipschitz=1e-3, smooth=1e-6, holder=(1, 1e-6))

    assert checked(regime(Understated()), 30)[0]["holds"].tolist() == [False] * 3


@pytest.mark.parametrize(
    ("model", "label", "count"), [(mlp(), "exact", 3), (mlp(4), "estimated", 2)]
)
def test_only_the_linear_model_has_exact_constants(model, label, count):
    table, _ = checked(solver_for(replicas(repeats=3, neighbours=2), Reweighting(model)), 10)
    assert table["constants"].tolist() == [label] * count


def test_estimated_constants_of_a_quadratic():
    point = leaves({"w": torch.tensor([[1.0, 1.0]])})
    constants = estimate_constants(
        lambda p, _: (p["w"].square() * torch.tensor([2, 0.5])).sum(1), point, [None]
    )
    assert (constants.lipschitz, constants.smooth) == pytest.approx((17**0.5, 4))


def logistic_sgd(model=None, lr=0.5, **options):
    data = replicas(logistic(), noise=0, single_level=True, orders=2, **COPIES)
    inner = Level(lr=lr, batch_size=1)
    return SGD(Classification(model or mlp(init_scale=0)), data, inner=inner, **options)


@pytest.mark.parametrize(
    ("options", "name", "bound"),
    [
        ({}, "sgd_stability", 2 * 4 / 30 * 0.5 * 25),
        ({"rate": "convex", "K": 25, "radius": 3, "average": True}, "convex_rate", 3 * 2 / 5),
        (
            {"rate": "strongly_convex", "tikhonov": 0.1, "radius": 3, "average": True},
            "strongly_convex_rate",
            2.6**2 * (1 + 3.2188758) / (2 * 0.2 * 25),
        ),
    ],
)
def test_sgd_bounds_hold(options, name, bound):
    table, _ = checked(logistic_sgd(**options), 25)
    assert table.loc[name, "bound"] == pytest.approx(bound)
    assert 0 < table.loc[name, "measured"] < bound and table.loc[name, "holds"]
    assert False not in set(table["holds"])


def test_tikhonov_bound_holds():
    data = replicas(logistic(), noise=0, single_level=True, **COPIES)
    row = checked(Exact(Classification(mlp()), data, tikhonov=0.1), 1)[0].loc["tikhonov"]
    assert 0 < row["measured"] < row["bound"] == pytest.approx(2 * 4 / (0.1 * 30))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"lr": 2.1}, "steps of at most 2/β = 2"),
        ({"model": mlp(3)}, "a convex loss"),
        ({"optimizer": torch.optim.Adam}, "plain SGD"),
    ],
)
def test_sgd_stability_refuses(options, reason):
    assert reason in checked(logistic_sgd(**options), 2)[1]["sgd_stability"]


def test_the_noise_of_a_measured_bound_counts():
    """The gap is precise, and the bounds lie above it through one repeat alone."""
    gap = 0.1 + np.array([0, 1e-3, -1e-3, 0])
    rows = {"k": 1, "repeat": range(4), "diverged": 0, "val_loss": 1, "test_loss": 1}

    def verdicts(beta):
        metrics = pd.DataFrame(rows | {"swap_gap": gap, "beta_l1": beta, "beta_l2_sq": beta**2})
        table, _ = check_bounds(regime(Convex()), metrics)
        assert (table["measured"] + table["interval"] < table["bound"]).all()
        assert table["bound"][0] == pytest.approx(beta.mean())
        return table["holds"].tolist()

    assert verdicts(np.array([0.01, 0.01, 0.01, 1])) == [None] * 3
    assert verdicts(np.array([0.25, 0.26, 0.26, 0.26])) == [True] * 3
