from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint, minimize
from scipy.special import log_softmax
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bistable import SGD, Classification, InputError, Level
from bistable.models.restore import restore
from bistable.solvers.exact import Exact
from tests.support import final, mlp, replicas, train


def module_of(solver, params):
    return restore(solver.problem.network.build(), {name: v[0] for name, v in params.items()})


@pytest.mark.parametrize(
    "optimizer", [torch.optim.SGD, partial(torch.optim.SGD, momentum=0.9), torch.optim.Adam]
)
@pytest.mark.parametrize("options", [{}, {"tikhonov": 0.05, "radius": 1.5, "average": True}])
def test_updates_equal_torch_optim(optimizer, options):
    data, inner = (
        replicas(single_level=True, swap=True),
        Level(lr=0.1, batch_size=4, schedule="inverse"),
    )
    solver = SGD(Classification(mlp(5)), data, inner=inner, optimizer=optimizer, **options)
    module, visited = module_of(solver, solver.w), []
    reference = optimizer(module.parameters(), lr=1.0)
    for t, batch in enumerate(data.draw("train", 4, range(9)).split(4), start=1):
        w = parameters_to_vector(module.parameters())
        visited.append(w.detach())
        reference.zero_grad()
        loss = cross_entropy(module(batch.inputs[0]), batch.targets[0])
        (loss + options.get("tikhonov", 0) * w.square().sum()).backward()
        reference.param_groups[0]["lr"] = 0.1 / t
        reference.step()
        w = parameters_to_vector(module.parameters()).detach()
        w = w * min(1, options.get("radius", np.inf) / w.norm())
        vector_to_parameters(w, module.parameters())
    train(solver, 9)
    output = parameters_to_vector(module_of(solver, solver.output()["w"]).parameters())
    torch.testing.assert_close(output, torch.stack(visited).mean(dim=0) if options else w)


def with_ones(data):
    whole = data.look_up("train")
    return np.c_[whole.inputs[0].numpy(), np.ones(len(whole))], whole.targets[0].numpy()


def test_exact_minimiser_agrees_with_scipy():
    data = replicas(single_level=True, repeats=2, neighbours=1)
    solver = Exact(Classification(mlp()), data, tikhonov=0.02)
    train(solver, 1)
    inputs, labels = with_ones(data)

    def risk(w):
        losses = -log_softmax(inputs @ w.reshape(3, 7).T, axis=1)[np.arange(30), labels]
        return losses.mean() + 0.02 * w @ w

    ours = np.c_[solver.w["head.weight"][0], solver.w["head.bias"][0]].ravel()
    reference = minimize(risk, np.zeros(21), jac="3-point", tol=1e-10)
    np.testing.assert_allclose(ours, reference.x, atol=1e-6)


def test_least_risk_on_a_ball_agrees_with_scipy():
    data = replicas(single_level=True)
    solver = SGD(Classification(mlp()), data, inner=Level(lr=0), radius=0.4, excess_loss=True)
    inputs, labels = with_ones(data)
    best = minimize(
        lambda w: -log_softmax(inputs @ w.reshape(7, 3), axis=1)[np.arange(30), labels].mean(),
        np.zeros(21),
        constraints=NonlinearConstraint(lambda w: w @ w, 0, 0.16),
        tol=1e-12,
    )
    row = final(solver, 1)
    assert (row["train_loss"] - row["excess_loss"]).item() == pytest.approx(best.fun, abs=1e-7)


def test_rates_set_the_theorems_step_sizes():
    data = replicas(single_level=True)
    make = partial(SGD, Classification(mlp(init_scale=0)), data, inner=Level(lr=9), radius=2.0)
    rho = np.sqrt(2 * (np.square(data.samples.inputs).sum(axis=1).max() + 1))
    assert make(rate="convex", K=25).level.step_size(7) == pytest.approx(2 / (rho * 5))
    assert make(rate="strongly_convex", tikhonov=0.1).level.step_size(4) == pytest.approx(1 / 0.8)


def test_exact_minimisation_refuses_what_it_cannot_solve():
    with pytest.raises(InputError, match="convex loss"):
        Exact(Classification(mlp(3)), replicas(single_level=True))
    with pytest.raises(InputError, match=r"solver\.tikhonov.*solver\.radius"):
        Exact(Classification(mlp()), replicas(single_level=True), tikhonov=0)
