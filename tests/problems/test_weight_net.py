import pandas as pd
import pytest
import torch
from scipy.integrate import trapezoid
from torch import nn

from bistable import (
    L2RW,
    Forward,
    InputError,
    Level,
    Unrolled,
    WeightNet,
    gradient,
    leaves,
    load_variables,
)
from bistable.hypergradients.finite_difference import FiniteDifference
from bistable.migrations.configs import migrate_config
from bistable.migrations.python_runs import is_real_difference
from bistable.problems.weight_net import LOSSES
from tests.support import (
    QUIET,
    ROOT,
    assert_matches_finite_differences,
    estimate_with,
    mlp,
    replicas,
    solver_for,
    summary_of,
)


def as_module(x):
    net = nn.Sequential(nn.Linear(1, 100), nn.ReLU(), nn.Linear(100, 1), nn.Sigmoid())
    net.to(x["last.bias"]).load_state_dict(dict(zip(net.state_dict(), x.values(), strict=True)))
    net[2].weight.data /= 100
    return lambda losses: net(losses[:, None])[:, 0].detach()


def test_the_hypergradient_matches_finite_differences():
    solver = solver_for(replicas(repeats=2), WeightNet(mlp(5)), T=1)
    assert_matches_finite_differences(Unrolled(), solver)


def test_no_gradient_flows_through_the_input_of_the_network():
    solver = solver_for(problem=WeightNet(mlp(5)))
    problem, y, batch = solver.problem, leaves(solver.y), solver.data.look_up("train")
    losses = problem.outer_loss(solver.x, y, batch)[0]
    weights = as_module({name: value[0] for name, value in solver.x.items()})(losses)
    torch.testing.assert_close(problem.sample_weights(solver.x, y, batch)[0], weights)
    torch.testing.assert_close(
        gradient(problem.inner_loss(solver.x, y, batch).sum(), y),
        gradient((weights * losses).sum(), y),
    )


def steep(**options):
    """A solver whose network is far from flat."""
    solver = solver_for(replicas(repeats=2), WeightNet(mlp(5), **options), T=1)
    solver.x["last.weight"].mul_(1000)
    return solver


def test_g_is_the_integral_of_the_weight():
    solver = steep()
    problem, batch = solver.problem, solver.data.look_up("train")
    weight = as_module({name: value[1] for name, value in solver.x.items()})
    losses = problem.outer_loss(solver.x, solver.y, batch)[1]
    grids = (torch.linspace(0, loss, 2000, dtype=losses.dtype) for loss in losses)
    areas = [trapezoid(weight(grid), grid) for grid in grids]
    assert problem.inner_loss(solver.x, solver.y, batch)[1].tolist() == pytest.approx(areas)


def test_comparing_g_at_two_points_gives_the_hypergradient():
    def error(solver):
        exact, found = (estimate_with(e, solver)[1] for e in (Unrolled(), FiniteDifference(1e-5)))
        return max((found[name] - exact[name]).norm() / exact[name].norm() for name in exact)

    assert error(steep()) < 1e-6 and error(steep(integral=False)) > 0.1


def test_normalized_weights_average_one_and_have_an_exact_hypergradient():
    solver = steep(normalize=True)
    problem, batch = solver.problem, solver.data.look_up("train")
    losses = problem.outer_loss(solver.x, solver.y, batch)[1]
    weights = as_module({name: value[1] for name, value in solver.x.items()})(losses)
    found = problem.inner_loss(solver.x, solver.y, batch)[1]
    torch.testing.assert_close(found, weights / weights.mean() * losses)
    assert max(problem.learned(solver.x, solver.y)["weight by loss"][at][1] for at in LOSSES) == 1
    for estimator in Unrolled(), Forward():
        assert_matches_finite_differences(estimator, solver)


def test_one_sample_cannot_be_normalized():
    with pytest.raises(InputError, match=r"problem\.normalize=true.*inner\.batch_size=1"):
        solver_for(problem=WeightNet(mlp(5), normalize=True), inner=Level(lr=0.1, batch_size=1))


def test_a_subclass_from_before_normalize_continues():
    stored = summary_of(ROOT / "tests/fixtures/format3/table")
    stored["config"]["problem"] = problem = {"_target_": "mine.Net", "hidden": 4, "integral": True}
    stored["overrides"].append("problem=weight_net")
    assert migrate_config(stored, 3)["problem"] == problem  # which its constructor takes
    for value in False, True:  # from Python, the config has the arguments of its base class too
        now = {"problem.normalize": value}
        assert is_real_difference("problem.normalize", {}, now, now) == value


def test_only_solvers_that_compare_g_at_two_points_need_its_integral():
    with pytest.raises(InputError, match="normalize=false"):
        solver_for(problem=WeightNet(mlp(5), normalize=True), hypergradient=FiniteDifference())
    for options in {"hypergradient": Forward()}, {"kind": L2RW}:
        problem = WeightNet(mlp(5), integral=False, normalize=True)
        assert "integral" not in str(solver_for(problem=problem, **options).notes())


@pytest.mark.slow
def test_it_learns_to_distrust_high_losses_on_the_default_data(bistable):
    settings = "problem=weight_net K=250 repeats=1 swap=false logger=none hydra.run.dir=out"
    assert "out/learned.png" in bistable(*settings.split()).out
    assert pd.read_csv("out/metrics.csv")["auroc"].iloc[-1] > 0.95
    curve = pd.read_csv("out/learned.csv")
    expected = as_module(load_variables("out")["x"])(torch.tensor(curve["at"]).float())
    assert curve["value"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert curve["value"].is_monotonic_decreasing


@pytest.mark.slow
def test_its_weights_clean(bistable):
    given = "experiment=clean problem=weight_net model=linear K=60 repeats=1 data.n_train=300"
    bistable(*QUIET, *given.split(), "data.n_val=200", "data.n_test=100", "hydra.run.dir=out")
    found = pd.read_csv("out/comparison.csv", index_col="method")["auroc"]
    assert found["scores"] > 0.9 and found["reweighting"] > 0.7
