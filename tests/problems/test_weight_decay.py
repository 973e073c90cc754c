from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize

from bistable import (
    BOME,
    F2SA,
    PBGD,
    SOBA,
    TSGD,
    ConjugateGradient,
    InputError,
    Level,
    Samples,
    Unrolled,
    WeightDecay,
    load_model,
    load_variables,
)
from bistable.core.arguments import bind_accepted
from bistable.solvers.random_search import RandomSearch
from tests.support import (
    SMALL,
    assert_matches_finite_differences,
    final,
    mlp,
    replicas,
    solver_for,
)


@pytest.mark.parametrize(("per", "count"), [("model", 1), ("layer", 2), ("parameter", 53)])
def test_the_hypergradient_matches_finite_differences(per, count):
    solver = solver_for(replicas(repeats=2), WeightDecay(mlp(5), per, start_at=-2), T=3)
    assert sum(value[0].numel() for value in solver.x.values()) == count
    assert_matches_finite_differences(Unrolled(), solver)


@pytest.mark.parametrize("per", ["layer", "parameter"])
def test_it_matches_them_where_penalties_level_off(per):
    solver = solver_for(replicas(repeats=2), WeightDecay(mlp(5), per), T=3)
    generator = torch.Generator().manual_seed(0)
    for value in solver.x.values():
        value.uniform_(-2, 3, generator=generator)  # the bend is at −0.47
    assert_matches_finite_differences(Unrolled(), solver)


def test_a_penalty_is_exp_x_up_to_half_of_its_ceiling():
    problem = solver_for(problem=WeightDecay(mlp(), "model"), inner=Level(lr=0.05)).problem
    x = torch.tensor([0.01, 2.5, 5, 1e300], dtype=torch.float64).log()
    assert problem.penalties(x).tolist() == pytest.approx([0.01, 2.5, 3.75, 5])
    shown = problem.learned({"all": x}, {})["log-penalty"]["all"]
    assert shown.exp().tolist() == pytest.approx([0.01, 2.5, 3.75, 5])


@pytest.mark.parametrize("kind", [TSGD, SOBA, F2SA, BOME, PBGD, RandomSearch])
def test_no_penalty_is_more_than_the_inner_step_can_bear(kind):
    def loss(**options):
        problem = WeightDecay(mlp(), "parameter", start_at=8, **options)
        maker = bind_accepted(kind, T=4, inner=Level(lr=0.1), outer=Level(lr=0.0))
        return final(maker(problem, replicas()), 4)["val_loss"][0]

    assert loss() < 1.5 and not loss(ceiling=None) < 100


@pytest.mark.slow
@pytest.mark.parametrize("per", ["model", "parameter"])
def test_ridge_penalties_reach_the_least_validation_loss_of_the_closed_form(per):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(400, 6))
    source = Samples(inputs, 1 + inputs @ [1, -1, 0.5, 1, 0.5, -0.5] + 1.5 * rng.normal(size=400))
    data = replicas(source, n_train=14, n_val=200, noise=0)
    (U, t), (V, s) = (
        (np.c_[inputs[rows], np.ones(len(rows))], source.targets[rows])
        for rows in (data.sets["train"].rows[0], data.sets["val"].rows[0])
    )

    def closed_form(x):
        y = np.linalg.solve(U.T @ U / 14 + np.exp(x) * np.eye(7), U.T @ t / 14)
        return np.mean((V @ y - s) ** 2)

    size = 1 if per == "model" else 7
    starts = [np.full(size, -3.0), *rng.normal(size=(5, size))]
    least = min(minimize(closed_form, x, bounds=[(-20, 20)] * size).fun for x in starts)
    assert closed_form(-3) > 1.1 * least
    solver = solver_for(
        data,
        WeightDecay(mlp(), per, start_at=-3),
        T=4,
        inner=Level(lr=0.025, batch_size=None),
        outer=Level(lr=0.06, batch_size=None),
        optimizer=partial(torch.optim.Adam, betas=(0.5, 0.8)),
        hypergradient=ConjugateGradient(7, damping=0),
    )
    reached = final(solver, 120)["val_loss"][0]
    learned = torch.cat([value.flatten() for value in solver.x.values()]).numpy()
    assert reached == pytest.approx(least, rel=0.01)
    assert closed_form(learned) == pytest.approx(least, rel=0.01)


def test_random_search_draws_penalties_around_their_start():
    solver = RandomSearch(WeightDecay(mlp(5), "parameter", -9), replicas(), inner=Level(lr=0.1))
    final(solver, 1)
    drawn = solver.x["linear0.weight"]
    assert -14 < drawn.min() < -13 and -5 < drawn.max() < -4


@pytest.mark.slow
def test_the_learned_penalties_come_out(bistable):
    settings = "problem=weight_decay problem.per=parameter K=3 T=2 logger=none hydra.run.dir=out"
    assert "out/learned.png" in bistable(*SMALL, *settings.split()).out
    table = pd.read_csv("out/learned.csv").query("repeat == 1")
    x, y = load_variables("out", repeat=1).values()
    assert x.keys() == y.keys() and y["head.bias"].equal(load_model("out", 1).head.bias)
    means = table.dropna(subset="name").set_index("name")["value"]
    assert means.to_dict() == pytest.approx({name: v.mean().item() for name, v in x.items()})
    picture = table.pivot_table("value", "row", "at").to_numpy()
    assert picture == pytest.approx(x["linear0.weight"].mean(dim=0).view(28, 28).numpy())
    assert np.ptp(picture) > 0.01
    with pytest.raises(InputError, match="no repeat 2"):
        load_variables("out", 2)
