"""Fast paths that a plugin of another package offers, written from public names alone."""

from importlib.metadata import EntryPoint

import pytest
import torch

import bistable as bs
from bistable.core import registry
from bistable.distributed.sharding import Sharding
from tests.support import blobs, mlp, replicas, solver_for, train

USED = []


class Pull(bs.Problem):
    """g = ‖y − x‖²/2 and f = ‖y − 1‖²/2, whatever the samples."""

    def start(self, data):
        return {"x": torch.randn(3)}, {"y": torch.randn(3)}

    def inner_loss(self, x, y, batch):
        return (y["y"] - x["x"]).square().sum(1) / 2

    def outer_loss(self, x, y, batch):
        return (y["y"] - 1).square().sum(1, keepdim=True).expand(-1, len(batch)) / 2


class ByAutograd(Pull):
    pass


class WithModel(bs.Reweighting):
    pass


class PullDerivatives(bs.ClosedForm):
    def takes(self, x, y, v, batch):
        return True

    def __call__(self, x, y, v, batch, weights=None, decay=0.0):
        USED.append("closed form")
        gap = y["y"] - x["x"]
        Hv = {name: (1 + decay) * value for name, value in v.items()}
        return {"y": gap + decay * y["y"]}, Hv, {"x": -v.get("y", gap)}


class Mine(bs.Unrolled):
    supports_sharding = False
    precompiled = True
    computed_by = "my own code"


def declining(params, batch, train):
    USED.append("forward")


class Faster(bs.Plugin):
    def faster(self, problem):
        USED.append("asked")
        if type(problem) is Pull:
            return bs.FastPaths(estimator=Mine(), inner=PullDerivatives())
        if type(problem) is WithModel:
            return bs.FastPaths(forwards={problem.classifier.network: declining})
        return None


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    entry = EntryPoint("faster", f"{__name__}:Faster", registry.GROUP)
    monkeypatch.setattr(registry, "_installed", lambda: [entry])
    USED.clear()


@pytest.mark.parametrize("options", [{"kind": bs.SOBA}, {"T": 3, "hypergradient": bs.Truncated(1)}])
def test_a_closed_form_is_found_once_and_gives_autograds_steps(options):
    fast = solver_for(problem=Pull(), **options)
    train(fast, 3)
    assert USED.count("asked") == 1 and USED.count("closed form") >= 3
    USED.clear()
    plain = solver_for(problem=ByAutograd(), **options)
    train(plain, 3)
    assert USED == ["asked"]
    torch.testing.assert_close(fast.variables(), plain.variables(), rtol=1e-12, atol=1e-12)


def test_descend_finds_the_closed_form_without_a_solver():
    x, y = {"x": torch.zeros(1, 3)}, {"y": torch.ones(1, 3)}
    steps = bs.InnerSteps(replicas().draw("train", 2, range(2)), [0.5, 0.5], 2)
    assert bs.descend(Pull(), x, y, steps)["y"].tolist() == [[0.25] * 3]
    assert USED == ["asked", "closed form", "closed form"]


def test_auto_takes_the_plugins_estimator_within_its_limits():
    solver = solver_for(problem=Pull())
    assert solver.notes() == ["Hypergradient: Mine (my own code)."]
    solver.compile()
    assert solver.inner_loop(0)[1].compiled is None
    with_adam = solver_for(problem=Pull(), inner=bs.Level(lr=0.1, optimizer="adam"))
    assert type(with_adam.hypergradient) is bs.Unrolled
    with pytest.raises(bs.InputError, match=r"hypergradient=Mine.*hypergradient=auto"):
        solver_for(problem=Pull(), hypergradient=Mine()).accept(Sharding(0, 2))


@pytest.mark.parametrize("model", [mlp(40), mlp(4, dropout=0.1)], ids=["stacked", "vectorized"])
def test_a_forward_pass_is_tried_first_and_may_decline(model):
    solver = solver_for(replicas(blobs(density=0.2)), WithModel(model))
    network, batch = solver.problem.classifier.network, solver.outer_batch(0)
    USED.clear()
    outputs = network(solver.y, batch)
    assert USED == ["forward"]
    torch.testing.assert_close(outputs, network.engine.one_by_one(solver.y, batch))


def test_a_plugin_is_not_asked_about_the_problems_of_other_packages():
    assert solver_for().hypergradient.name == "lowrank"
    assert USED == []
