"""What a model keeps beside its parameters is either handled exactly, or refused by name."""

import numpy as np
import pytest
import torch
from torch import nn

from bistable import SOBA, InputError, Level, Reweighting, Samples, Unrolled, load_model, run
from bistable.models.checks.hidden_state import require_reproducible
from bistable.models.restore import tensors_of
from tests.support import assert_matches_finite_differences, blobs, replicas, solver_for, train


def around(middle):
    return lambda: nn.Sequential(nn.Linear(6, 8), middle(), nn.Tanh(), nn.Linear(8, 3))


def layer(forward, buffers=(), **made):
    """Builds a layer whose attributes are what `made` returns."""

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            for name, make in made.items():
                (self.register_buffer if name in buffers else self.__setattr__)(name, make())

    Layer.forward = forward
    return Layer


class Fused(nn.BatchNorm1d):
    def forward(self, h):
        return super().forward(h).sin()


def by_instance():
    norm = nn.InstanceNorm1d(2, affine=True, track_running_stats=True)
    return nn.Sequential(nn.Unflatten(1, (2, 4)), norm, nn.Flatten())


def averaging(cut):
    def forward(self, h):
        if self.training:
            self.mean = self.mean.lerp((h.detach() if cut else h).mean(dim=0), 0.3)
            return h
        return h - self.mean

    return layer(forward, buffers=["mean"], mean=lambda: torch.zeros(8))


STATISTICS = {
    "subclass": lambda: Fused(8),
    "synchronised": lambda: nn.SyncBatchNorm(8),
    "by instance": by_instance,
    "of the user's own": averaging(cut=False),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_running_statistics_are_those_of_pytorch_and_are_differentiated(name):
    model = around(STATISTICS[name])().double()
    solver = solver_for(replicas(repeats=3), Reweighting(model), T=3, outer=Level(lr=0))
    assert_matches_finite_differences(Unrolled(), solver)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for batch in solver.data.draw("train", 4, range(3)).split(4):
        optimizer.zero_grad()
        (nn.functional.cross_entropy(model(batch.inputs[0]), batch.targets[0]) / 2).backward()
        optimizer.step()
    train(solver, 1)
    ours = solver.problem.classifier.network.module_with({n: v[0] for n, v in solver.y.items()})
    torch.testing.assert_close(tensors_of(ours), tensors_of(model))


def test_statistics_outside_the_graph_are_refused_where_the_path_is_differentiated():
    model = around(averaging(cut=True))
    with pytest.raises(InputError, match=r"`1\.mean`.*no_grad"):
        solver_for(problem=Reweighting(model))
    assert len(train(solver_for(problem=Reweighting(model), kind=SOBA), 1)) == 2


def counting(self, h):
    self.steps += self.training
    return h * (1 if self.steps < 1000 else 2)


def centring_once(self, h):
    if self.centre is None:
        self.centre = h.detach().mean(dim=0)
    return h - self.centre


def decaying(self, h):
    self.scale.data.mul_(0.9)
    return h * self.scale


def mixing(self, h):
    return h @ self.mix.to(h)


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (layer(mixing, mix=lambda: torch.randn(8, 8)), r"draws `1\.mix` at random"),
        (layer(lambda m, h: h[:, m.order], order=lambda: np.random.permutation(8)), r"`1\.order`"),
        (layer(lambda m, h: m.all[0](h), all=lambda: [nn.Linear(8, 8)]), r"`1\.all\[0\]\.weight`"),
        (layer(counting, steps=int), r"changes `1\.steps` in forward"),
        (layer(centring_once, centre=lambda: None), r"changes `1\.centre` in forward"),
        (layer(decaying, scale=lambda: nn.Parameter(torch.ones(8), False)), r"frozen `1\.scale`"),
        (lambda: nn.Embedding(3, 8, max_norm=1), r"`1` \(Embedding\) has a max_norm"),
    ],
)
def test_state_that_replicas_would_share_or_lose_is_refused(middle, message):
    with pytest.raises(InputError, match=message):
        solver_for(problem=Reweighting(around(middle)))


def caching(self, h):
    if self.waves is None:
        self.waves = torch.arange(8).sin()
    self.latest = h.detach()
    return h + self.waves.to(h)


@pytest.mark.parametrize(
    "middle",
    [
        layer(caching, waves=lambda: None),
        layer(counting, steps=int, unsaved=lambda: ("steps",)),
        layer(mixing, mix=lambda: torch.eye(8).flip(0)),
    ],
)
def test_caches_and_constants_are_let_be(middle):
    solver = solver_for(replicas(repeats=3), Reweighting(around(middle)), T=2)
    assert_matches_finite_differences(Unrolled(), solver)
    assert len(train(solver, 1)) == 6


class CachingInEvaluation(nn.Linear):
    """Keeps what it has computed from its bias until it trains again, as LeViT does."""

    def __init__(self):
        super().__init__(8, 8)
        self.cache = {}

    def train(self, mode=True):
        self.cache = {}
        return super().train(mode)

    def forward(self, h):
        return h + (self.bias if self.training else self.cache.setdefault("bias", 1 * self.bias))


def test_a_cache_of_parameters_is_refused_where_replicas_would_share_it():
    model = around(CachingInEvaluation)
    with pytest.raises(InputError, match=r"computes `1\.cache\['bias'\]`.*check_model=false"):
        train(solver_for(replicas(repeats=2), Reweighting(model)), 1)
    assert len(train(solver_for(problem=Reweighting(model)), 1)) == 2


def test_the_plain_tensors_of_a_given_module_are_stored(tmp_path):
    build = around(layer(mixing, mix=lambda: torch.randn(8, 8)))
    solver = solver_for(problem=Reweighting(build()))
    metrics = run(solver, tmp_path, K=2)
    test = solver.data.look_up("test")
    logits = load_model(tmp_path, into=build())(test.inputs[0])
    loss = nn.functional.cross_entropy(logits, test.targets[0])
    assert loss.item() == pytest.approx(metrics["test_loss"].iloc[-1])


def test_a_padding_row_is_a_constant():
    def model():
        return nn.Sequential(nn.Embedding(9, 2, padding_idx=0), nn.Flatten(), nn.Linear(12, 3))

    ids = np.random.default_rng(0).integers(9, size=(400, 6)) * (np.arange(6) < 4)
    source = Samples(ids, blobs().targets, ["a", "b", "c"])
    solver = solver_for(replicas(source), Reweighting(model), T=2)
    assert solver.notes() == ["Hypergradient: unrolled (autograd)."]
    assert_matches_finite_differences(Unrolled(), solver)


def test_a_stored_model_that_cannot_be_rebuilt_is_refused():
    drawn, fixed = (around(layer(mixing, mix=f)) for f in (lambda: torch.randn(8), torch.Tensor))
    require_reproducible(fixed(), fixed)
    with pytest.raises(InputError, match=r"`1\.mix`.*register_buffer"):
        require_reproducible(drawn(), drawn)
