import pandas as pd
import pytest
import torch
from support import QUIET, assert_matches_finite_differences, mlp, replicas, solver_for
from torch import nn

from bistable import Unrolled, WeightNet, gradient, leaves, load_variables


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


@pytest.mark.slow
def test_it_learns_to_distrust_high_losses_on_the_default_data(bistable):
    settings = "problem=weight_net K=250 repeats=1 swap=false logger=none hydra.run.dir=out"
    assert "out/learned.png" in bistable(*settings.split()).out
    assert pd.read_csv("out/metrics.csv")["auroc"].iloc[-1] > 0.95
    curve = pd.read_csv("out/learned.csv")
    expected = as_module(load_variables("out")["x"])(torch.tensor(curve["at"]).float())
    assert curve["value"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert curve["value"].is_monotonic_decreasing


def test_its_weights_clean(bistable):
    given = "experiment=clean problem=weight_net model=linear K=60 repeats=1 data.n_train=300"
    bistable(*QUIET, *given.split(), "data.n_val=200", "data.n_test=100", "hydra.run.dir=out")
    found = pd.read_csv("out/comparison.csv", index_col="method")["auroc"]
    assert found["scores"] > 0.9 and found["reweighting"] > 0.7
