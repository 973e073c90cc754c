"""`auto` keeps large linear layers in factors, and gives the value of `Unrolled`."""

from contextlib import suppress
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

import bistable as bs
from bistable.core.counts import spent
from bistable.distributed.sharding import Sharding
from bistable.hypergradients import factored
from bistable.hypergradients.auto import Auto
from bistable.problems.distillation import Distillation
from bistable.problems.features import Features
from bistable.problems.weight_decay import WeightDecay
from bistable.problems.weight_net import WeightNet
from bistable.training.python_config import config_of
from tests.support import (
    assert_matches_finite_differences,
    blobs,
    estimate_with,
    final,
    mlp,
    replicas,
    solver_for,
)

# With batches of 2, a block of a 24 × 24 weight has 6 steps, or 12 if its inputs are the data.
WIDTH, T = 24, 14
SAMPLES = blobs(shape=(WIDTH,))
INNER = bs.Level(lr=0.1, batch_size=2, weight_decay=0.3, schedule="inverse_sqrt")


@pytest.fixture(autouse=True)
def small_layers_count(monkeypatch):
    """The heads below are still too narrow, since their blocks would have too few steps."""
    monkeypatch.setattr(factored, "FEWEST_ENTRIES", 1)


def between(middle, **first):
    """A first layer, the `middle` module, and a head that is too small for factors."""
    return lambda: nn.Sequential(
        nn.Linear(WIDTH, WIDTH, **first), nn.Tanh(), middle(), nn.Tanh(), nn.Linear(WIDTH, 3)
    )


class Using(nn.Module):
    """A linear layer that `use(layer, inputs)` applies."""

    def __init__(self, use, width=WIDTH):
        super().__init__()
        self.layer, self.use = nn.Linear(width, width), use

    def forward(self, inputs):
        return self.use(self.layer, inputs)


def using(use):
    return between(lambda: Using(use))


class Attention(nn.MultiheadAttention):
    def __init__(self):
        super().__init__(WIDTH, 2, batch_first=True)

    def forward(self, inputs):
        tokens = torch.stack([inputs, inputs.flip(1)], dim=1)
        return super().forward(tokens, tokens, tokens)[0].sum(dim=1)


def tied():
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def frozen():
    return nn.Linear(WIDTH, WIDTH).requires_grad_(False)


def with_hook(layer, inputs):
    if layer.weight.requires_grad:
        layer.weight.register_hook(lambda gradient: 2 * gradient)
    return layer(inputs)


def forgiving(layer, inputs):
    with suppress(Exception):
        inputs = inputs / layer.weight.norm()
    return layer(inputs)


def normed(norm):
    return lambda: nn.Sequential(nn.Dropout(0.3), nn.Linear(WIDTH, WIDTH), norm(WIDTH))


def in_place():
    layers = nn.Linear(WIDTH, WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
    return nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True), nn.Linear(WIDTH, 3))


def solver_of(problem, source=SAMPLES, copies=True, **options):
    data = replicas(source, **({"swap": True, "neighbours": 1, "repeats": 2} if copies else {}))
    solver = solver_for(data, problem, **{"T": T, "inner": INNER} | options)
    generator = torch.Generator().manual_seed(0)
    for value in (*solver.x.values(), *bs.trainable(solver.y).values()):  # so that copies differ
        value += 0.1 * torch.randn(value.shape, generator=generator, dtype=value.dtype)
    return solver


def assert_exact(solver, in_factors):
    """Without falling back to `Unrolled`, and with its counts."""
    plans = solver.hypergradient._plans
    assert set(plans) == {f"{name}.weight" for name in in_factors}

    def with_counts(estimator):
        before = torch.tensor([spent().gradients, spent().products])
        result = estimate_with(estimator, solver, k=1)
        return *result, torch.tensor([spent().gradients, spent().products]) - before

    expected = with_counts(bs.Unrolled())
    assert max(value.abs().max() for value in expected[1].values()) > 1e-5
    found = with_counts(lambda *given: factored.hypergradient(plans, *given))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-11)
    assert list(found[0]) == list(solver.y)
    assert all(found[0][name].stride() == solver.y[name].stride() for name in plans)


# With the usual eps, the statistics of two samples would magnify rounding errors.
WITH_BATCH_NORM = between(normed(lambda width: nn.BatchNorm1d(width, eps=0.5)))
MODELS = {
    "a plain MLP": (mlp(WIDTH, WIDTH), ["linear0", "linear1"]),
    "dropout and layer norm": (between(normed(nn.LayerNorm)), ["0", "2.1"]),
    "batch norm": (WITH_BATCH_NORM, ["0", "2.1"]),
    "no bias, and ReLU in place": (in_place, ["0", "2"]),
    "tied to another linear layer": (between(tied), ["0", "2.0"]),
    "called twice": (using(lambda f, h: f(f(h).tanh())), ["0", "2.layer"]),
    "3-d inputs": (using(lambda f, h: f(torch.stack([h, h * h], 1)).sum(1)), ["0", "2.layer"]),
    "1-d inputs": (using(lambda f, h: h * f(h.mean(0))), ["0", "2.layer"]),
    "constant inputs": (using(lambda f, h: h * f(h.new_ones(1, WIDTH))), ["0", "2.layer"]),
    "by keywords": (using(lambda f, h: linear(h, weight=f.weight)), ["0", "2.layer"]),
    "shape read": (using(lambda f, h: f(h.to(f.weight.dtype)) / len(f.weight)), ["0", "2.layer"]),
    "never called": (using(lambda f, h: h), ["0"]),
    "also transposed": (using(lambda f, h: f(h) @ f.weight), ["0"]),
    "also detached": (using(lambda f, h: f(h) / f.weight.detach().norm()), ["0"]),
    "errors caught": (using(forgiving), ["0"]),
    "too many rows": (using(lambda f, h: f(torch.stack([h] * 4, 1)).sum(1)), ["0"]),
    "attention": (between(Attention), ["0"]),
    "weight norm": (between(lambda: nn.utils.parametrizations.weight_norm(tied()[0])), ["0"]),
    "frozen": (between(frozen), ["0"]),
}


@pytest.mark.parametrize("copies", [True, False], ids=["vmap", "loop"])
@pytest.mark.parametrize("name", MODELS)
def test_any_module_gets_the_unrolled_value(name, copies):
    model, in_factors = MODELS[name]
    assert_exact(solver_of(bs.Reweighting(bs.unchecked(model)), copies=copies), in_factors)


def test_a_hook_on_the_weight_is_not_lost():
    assert_exact(solver_of(bs.Reweighting(bs.unchecked(using(with_hook))), copies=False), ["0"])


def test_a_loop_over_several_replicas():
    solver = solver_of(bs.Reweighting(mlp(WIDTH, WIDTH, shift=1)), blobs(shape=(4, 6)))
    assert not solver.problem.classifier.network.engine.maps
    assert not solver.hypergradient._plans["linear0.weight"].on_data
    assert_exact(solver, ["linear0", "linear1"])


def test_matches_finite_differences():
    solver = solver_of(bs.Reweighting(mlp(WIDTH, WIDTH, dropout=0.2)))
    assert solver.notes() == [
        "Hypergradient: unrolled (autograd, with 2 linear layers in factors)."
    ]
    assert solver.hypergradient._plans["linear0.weight"] == factored.Plan(2, 12, on_data=True)
    assert_matches_finite_differences(solver.hypergradient, solver)


class Shifted(bs.Reweighting):
    """x is added to the inputs. It starts at zero, where they still equal the data."""

    def start(self, data):
        return {"shift": torch.zeros(1, WIDTH)}, self.classifier.start()

    def inner_loss(self, x, y, batch):
        return self.classifier.loss(y, batch.replace(inputs=batch.inputs + x["shift"]), True)


class Penalized(bs.Reweighting):
    """With a small penalty on the gradient for the inputs."""

    def inner_loss(self, x, y, batch):
        inputs = batch.inputs.clone().requires_grad_()
        losses = super().inner_loss(x, y, batch.replace(inputs=inputs))
        [slope] = torch.autograd.grad(losses.sum(), inputs, create_graph=True)
        return losses + 1e-6 * slope.square().sum(dim=2)


DEEP = mlp(WIDTH, WIDTH)


@pytest.mark.parametrize(
    ("problem", "options", "in_factors"),
    [
        (WeightNet(DEEP), {}, ["linear0", "linear1"]),
        (Distillation(DEEP), {"kind": bs.UD}, ["linear0", "linear1"]),
        (Shifted(DEEP), {}, ["linear0", "linear1"]),
        (Features(DEEP), {"source": blobs(shape=(WIDTH,), classes=12)}, ["head"]),
        (bs.Reweighting(DEEP), {"T": 1}, ["linear0", "linear1"]),
        (bs.Reweighting(DEEP), {"inner": bs.Level(lr=0.1, batch_size=2)}, ["linear0", "linear1"]),
        (bs.Reweighting(DEEP), {"inner": bs.Level(lr=0.1, batch_size=7)}, []),
        (WeightDecay(DEEP), {}, []),
        (Penalized(DEEP), {}, []),
    ],
)
def test_other_problems_and_settings(problem, options, in_factors):
    assert_exact(solver_of(problem, **options), in_factors)


def test_folds_and_a_control():
    data = replicas(SAMPLES, folds=2, control=True)
    assert_exact(solver_for(data, bs.Reweighting(DEEP), T=T, inner=INNER), ["linear0", "linear1"])


class Checkpointed(bs.Reweighting):
    def inner_loss(self, x, y, batch):
        return checkpoint(super().inner_loss, x, y, batch, use_reentrant=False)


class WarmingUp(bs.Reweighting):
    calls = 0

    def inner_loss(self, x, y, batch):
        self.calls += 1
        return super().inner_loss(x, y, batch) * min(self.calls / 100, 1)


@pytest.mark.parametrize("problem", [Checkpointed, WarmingUp])
def test_a_loss_that_is_computed_again_or_counts_its_calls(problem):
    found, expected = (
        estimate_with(solver.hypergradient, solver)
        for solver in (solver_of(problem(DEEP), hypergradient=h) for h in (None, bs.Unrolled()))
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-11)


class Changing(nn.Linear):
    """It takes another way once a step has moved its bias."""

    def __init__(self, other_way):
        super().__init__(WIDTH, WIDTH)
        self.other_way = other_way
        nn.init.zeros_(self.bias)

    def forward(self, inputs):
        return self.other_way(self, inputs) if self.bias.any() else super().forward(inputs)


@pytest.mark.parametrize(
    "other_way",
    [
        lambda f, h: h @ f.weight.T + f.bias,
        lambda f, h: linear(2 * h, f.weight, f.bias),
        lambda f, h: linear(h, f.weight) * linear(h, f.weight, f.bias),
        lambda f, h: linear(h[:1], f.weight, f.bias) * h,
    ],
    ids=["the matrix", "other inputs", "twice", "fewer rows"],
)
def test_a_use_that_the_trial_has_not_seen_stays_exact(other_way):
    model = bs.unchecked(lambda: nn.Sequential(Changing(other_way), nn.Linear(WIDTH, 3)))
    solver = solver_for(replicas(SAMPLES, swap=True), bs.Reweighting(model), T=T, inner=INNER)
    assert solver.hypergradient._plans["0.weight"].on_data
    expected = estimate_with(bs.Unrolled(), solver)
    torch.testing.assert_close(estimate_with(solver.hypergradient, solver), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"inner": bs.Level(lr=0.1, batch_size=2, momentum=0.9)},
        {"hypergradient": Auto(segment=2)},
    ],
)
def test_momentum_and_segments_take_no_factors(options):
    assert solver_of(bs.Reweighting(DEEP), **options).notes() == [
        "Hypergradient: unrolled (autograd)."
    ]


def test_several_processes_take_no_factors():
    solver = solver_of(bs.Reweighting(DEEP))
    solver.accept(Sharding(0, 2))
    assert solver.notes()[-1] == "Hypergradient: unrolled (autograd)."


def test_a_run_continues_to_the_bit_and_records_the_estimator_as_before():
    whole, resumed = (solver_of(bs.Reweighting(DEEP), T=3) for _ in range(2))
    final(whole, 1)
    resumed.load_state_dict(deepcopy(whole.state_dict()))
    final(whole, 1), final(resumed, 1)
    torch.testing.assert_close(resumed.variables(), whole.variables(), rtol=0, atol=0)
    recorded = config_of(whole, [], [])["hypergradient"]
    assert recorded == {"_target_": "bistable.hypergradients.auto.Auto", "segment": None}


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["traced", "compiled"])
def test_one_compiled_step_serves_all_steps_and_blocks(compiler, monkeypatch, capsys):
    if compiler == "traced":
        monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)
    model = bs.unchecked(WITH_BATCH_NORM)
    compiled = solver_of(bs.Reweighting(model))
    plain = solver_of(bs.Reweighting(model), hypergradient=bs.Unrolled())
    compiled.compile()
    monkeypatch.setattr(bs.Unrolled, "__call__", None)  # no step may fall back
    final(compiled, 2)
    monkeypatch.undo()
    final(plain, 2)
    assert capsys.readouterr().err.count("Compiling the inner step") == 2
    torch.testing.assert_close(compiled.variables(), plain.variables(), rtol=0, atol=1e-11)
