"""Forward mode through the last step, against reverse mode and finite differences."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from bistable import (
    UD,
    Caution,
    Distillation,
    FiniteDifference,
    Forward,
    InputError,
    Level,
    Replicas,
    ResNet,
    Reweighting,
    Role,
    Samples,
    SourceWeights,
    Split,
    Truncated,
    Unrolled,
    WeightDecay,
    WeightNet,
    descend,
    load_variables,
)
from bistable.core.counts import spent
from bistable.core.memory import PeakMemory
from bistable.distributed.sharding import Sharding, sharded
from bistable.plugins.language.tiny_lm import TinyLM
from bistable.problems import regimes
from bistable.problems.features import Features
from bistable.training.python_config import config_of
from tests.support import (
    QUIET,
    ROOT,
    assert_matches_finite_differences,
    blobs,
    estimate_with,
    mlp,
    regression_replicas,
    replicas,
    solver_for,
    summary_of,
    train,
)

COMMON = {"batch_size": 6, "weight_decay": 0.1}
RULES = {
    "sgd": Level(lr=0.2, **COMMON),
    "momentum": Level(lr=0.2, momentum=0.8, **COMMON),
    "adam": Level(lr=0.05, optimizer="adam", **COMMON),
    "adamw": Level(lr=0.05, optimizer="adamw", **COMMON),
}


def grouped(source=None, **options):
    source = replace(source or blobs(), fields={"group": np.arange(400) % 3})
    return replicas(source, 60, **options)


def text(unseen=False, **options):
    """Two sources over the tokens 0 to 7. With `unseen`, the target also has the token 8."""
    rng = np.random.default_rng(0)
    groups = np.arange(3).repeat(40)
    tokens = rng.integers(5, size=(120, 9)) + 3 * (groups == 1)[:, None]
    if unseen:
        tokens[80:, 4] = 8
    roles = np.where(groups < 2, Role.TRAIN, Role.TRUSTED).astype(np.int8)
    fields = {"next": tokens[:, 1:], "group": np.where(groups < 2, groups, -1)}
    samples = Samples(tokens[:, :-1], roles=roles, fields=fields, groups=["a", "b"])
    return Replicas(samples, Split(), hold_out=False, **{"dtype": torch.float64} | options)


def transformer():
    return TinyLM([8], vocabulary=9, width=8, heads=2, dropout=0.1)


def assert_same_as(reference, solver, k=0):
    found, expected = (estimate_with(e, solver, k) for e in (solver.hypergradient, reference))
    assert max(value.abs().max() for value in expected[1].values()) > 1e-9
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("data", "model"),
    [(grouped, mlp(5, batch_norm=True, dropout=0.3)), (text, transformer)],
    ids=["batch_norm", "transformer"],
)
def test_it_is_the_last_step_unrolled(rule, data, model):
    options = {"inner": RULES[rule], "hypergradient": Forward()}
    one, three = (solver_for(data(repeats=2), SourceWeights(model), T=T, **options) for T in (1, 3))
    assert one.hypergradient.name == three.hypergradient.name == "forward"
    train(one, 2)  # so that the optimizer has a state
    assert_same_as(Unrolled(), one, k=2)
    assert_same_as(Truncated(1), three)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (lambda: replicas(repeats=3), Reweighting(mlp(5, batch_norm=True, dropout=0.3))),  # by vmap
        (lambda: replicas(blobs(shape=(40,), density=0.1)), Reweighting(mlp(32))),  # by a kernel
        (lambda: replicas(swap=True), WeightNet(mlp(5))),
        (replicas, WeightDecay(mlp(5))),
        (regression_replicas, regimes.NonConvex()),
    ],
)
def test_it_matches_finite_differences_on_other_problems(data, problem):
    solver = solver_for(data(), problem, T=1, hypergradient=Forward())
    assert solver.hypergradient.name == "forward"
    assert_same_as(Unrolled(), solver)
    assert_matches_finite_differences(Forward(), solver)


def images(**options):
    return replicas(blobs(shape=(2, 6, 6)), **options)


RESNET = partial(ResNet, depth=8, width=2)


@pytest.mark.parametrize("problem", [Reweighting, WeightNet])
def test_auto_takes_it_for_one_step_of_a_resnet(problem):
    solver = solver_for(images(swap=True), problem(RESNET), inner=RULES["momentum"])
    assert "Hypergradient: forward (forward mode)." in solver.notes()
    train(solver, 2)
    assert_same_as(Unrolled(), solver, k=2)


@pytest.mark.parametrize(
    ("problem", "T"),
    [
        (Reweighting(RESNET), 2),  # it would miss the first step
        (Distillation(RESNET), 1),  # it would miss how the running statistics depend on x
        (Reweighting(mlp(5, batch_norm=True)), 1),  # it would be slower
    ],
)
def test_auto_unrolls_otherwise(problem, T):
    assert solver_for(images(), problem, UD, T=T).hypergradient.name == "unrolled"


@pytest.mark.parametrize(("rule", "recorded"), [("sgd", "Auto"), ("momentum", "Unrolled")])
def test_auto_records_the_estimator_as_before_and_follows_a_growing_t(rule, recorded):
    solver = solver_for(images(), Reweighting(RESNET), inner=RULES[rule])
    assert solver.hypergradient.name == "forward"
    assert config_of(solver, [], [])["hypergradient"]["_target_"].endswith(recorded)
    solver.T = 2
    assert_same_as(Unrolled(), solver)


class Sometimes(Reweighting):
    """It flips a batch's images when `draw(self)` is below 1e-9, which no trial will see."""

    def __init__(self, draw):
        super().__init__(RESNET)
        self.draw, self.calls, self.generator = draw, torch.zeros(()), torch.Generator()

    def inner_loss(self, x, y, batch):
        if self.draw(self) < 1e-9:
            batch = batch.replace(inputs=batch.inputs.flip(-1))
        return super().inner_loss(x, y, batch)


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda _: 1, "forward"),
        (lambda _: np.random.rand(), "unrolled"),
        (lambda _: torch.rand(()), "unrolled"),
        (lambda problem: torch.rand((), generator=problem.generator), "unrolled"),
        (lambda problem: 1 / problem.calls.add_(1), "unrolled"),
    ],
)
def test_auto_evaluates_a_loss_with_side_effects_only_once(draw, name):
    assert solver_for(images(), Sometimes(draw)).hypergradient.name == name


class TopFour(Reweighting):
    def inner_loss(self, x, y, batch):
        return super().inner_loss(x, y, batch).topk(4).values


def test_auto_unrolls_a_loss_that_needs_more_samples_than_the_trial_has():
    assert solver_for(images(), TopFour(RESNET)).hypergradient.name == "unrolled"


def test_a_run_that_auto_began_by_unrolling_continues_by_forward_mode(monkeypatch):
    def build():
        return solver_for(images(), Reweighting(RESNET), inner=RULES["momentum"])

    with monkeypatch.context() as patch:
        patch.setattr("bistable.solvers.estimating.is_faster_for_one_step", lambda _: False)
        whole, first = build(), build()
    train(whole, 4)
    train(first, 2)
    second = build()
    second.load_state_dict(first.state_dict())
    train(second, 2)
    assert (first.hypergradient.name, second.hypergradient.name) == ("unrolled", "forward")
    torch.testing.assert_close(second.variables(), whole.variables(), rtol=1e-8, atol=1e-11)


class Square(torch.autograd.Function):
    """It has a second derivative, and no forward one."""

    @staticmethod
    def forward(context, values):
        context.save_for_backward(values)
        return values**2

    @staticmethod
    def backward(context, adjoint):
        return 2 * context.saved_tensors[0] * adjoint


def rescaled(hidden):
    with torch.no_grad():  # forward mode passes through this
        scale = hidden.norm(dim=1, keepdim=True)
    return hidden / scale


class Around(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(6, 5), middle, nn.Linear(5, 3)

    def forward(self, inputs):
        return self.last(self.middle(self.first(inputs)))


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (Reweighting(lambda: Around(Square.apply)), {}),
        (Reweighting(lambda: Around(rescaled)), {}),
        (Features(mlp(5)), {}),
        (Features(mlp(5, batch_norm=True)), {}),
        (Distillation(lambda: Around(nn.LayerNorm(5))), {"kind": UD}),
    ],
    ids=[
        "no forward derivative",
        "no_grad",
        "x passes softmax",
        "x moves the buffers",
        "x passes layer norm",
    ],
)
def test_the_value_stays_right_where_forward_mode_does_not_apply(problem, options):
    solver = solver_for(replicas(noise=0), problem, T=2, hypergradient=Forward(), **options)
    assert_same_as(Truncated(1), solver)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.lstm = nn.Embedding(9, 9), nn.LSTM(9, 9, batch_first=True)

    def forward(self, input_ids):
        return self.lstm(self.tokens(input_ids))[0]


def test_an_lstm_in_float32_gets_the_right_value():
    solver = solver_for(
        text(dtype=torch.float32), SourceWeights(Recurrent), hypergradient=Forward()
    )
    found, expected = (estimate_with(e, solver)[1] for e in (solver.hypergradient, Unrolled()))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-8)
    assert not any(isinstance(note, Caution) for note in solver.notes())


class Bag(nn.EmbeddingBag):
    def __init__(self):
        super().__init__(4, 3)

    def forward(self, inputs):
        return super().forward(2 * (inputs > 0) + (inputs.abs() > 1))


def test_a_model_with_neither_derivative_is_refused_with_a_cure_that_works():
    with pytest.raises(InputError, match="hypergradient=finite_difference"):
        solver_for(grouped(), SourceWeights(Bag), hypergradient=Forward())
    solver = solver_for(grouped(), SourceWeights(Bag), hypergradient=FiniteDifference(1e-4))
    assert_matches_finite_differences(solver.hypergradient, solver)


def error_in_float32(estimator, half=False):
    """On a target with a token that no source has, relative to reverse mode."""
    data, inner = text(unseen=True, dtype=torch.float32), RULES["adamw"]
    solver = solver_for(data, SourceWeights(transformer), T=4, inner=inner)
    exact = estimate_with(Truncated(1), solver)[1]["logits"]
    with sharded(Sharding(half=half)):
        found = estimate_with(estimator, solver)[1]["logits"]
    return (found - exact).norm() / exact.norm()


def test_a_token_that_no_source_has_does_no_harm():
    assert error_in_float32(Forward()) < 1e-4
    assert error_in_float32(FiniteDifference()) < 0.01
    assert error_in_float32(FiniteDifference(guarded=False)) > 0.3


def test_half_precision_rounds_it_a_little():
    assert 1e-4 < error_in_float32(Forward(), half=True) < 0.1


def test_a_finite_difference_refuses_mere_rounding():
    with pytest.raises(InputError, match="hypergradient=forward"):
        error_in_float32(FiniteDifference(radius=1e-7))


def test_it_counts_as_one_step_unrolled():
    solver, costs = solver_for(text(), SourceWeights(transformer), T=3), []
    for estimator in Forward(), Truncated(1):
        before = replace(spent())
        estimate_with(estimator, solver)
        costs.append((spent().gradients - before.gradients, spent().products - before.products))
    assert costs == [(4, 1), (4, 1)]


def test_it_keeps_no_graph_of_the_model():
    inner = Level(lr=0.1, batch_size=256)
    solver = solver_for(text(), SourceWeights(transformer), inner=inner)
    y, steps = solver.inner_loop(0)
    with PeakMemory() as plain:
        descend(solver.problem, solver.x, y, steps)
    with PeakMemory() as forward:
        Forward()(solver.problem, solver.x, y, steps, solver.outer_batch(0))
    with PeakMemory() as unrolled:
        Unrolled()(solver.problem, solver.x, y, steps, solver.outer_batch(0))
    assert forward.peak < 1.3 * plain.peak < unrolled.peak


@pytest.mark.slow
def test_the_other_steps_may_be_compiled(monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)
    options = {"T": 3, "inner": RULES["adam"], "hypergradient": Forward()}
    plain, compiled = (solver_for(text(), SourceWeights(transformer), **options) for _ in range(2))
    compiled.compile()
    train(plain, 2), train(compiled, 2)
    torch.testing.assert_close(compiled.x, plain.x, rtol=1e-7, atol=1e-12)


TEXT = ROOT / "examples/text"
CORPUS = f"problem=source_weights data=corpus data.train={TEXT}/sources data.val={TEXT}/target.txt"
CORPUS += " data.n_val=20 data.n_train=80 data.root=cache model.width=16 folds=0"
DIGITS = "data.n_train=60 data.n_val=41 data.n_test=31 model.hidden=[8] inner.momentum=0.5"


@pytest.mark.slow
@pytest.mark.parametrize("task", [CORPUS, DIGITS], ids=["sources", "reweighting"])
def test_two_processes_have_the_values_of_reverse_mode_on_one(bistable, task):
    job = [*task.split(), *QUIET, "dtype=float64", "repeats=2", "K=3", "T=2", "model.dropout=0.2"]
    job += ["inner.batch_size=7", "outer.batch_size=5"]
    bistable(*job, "hypergradient=forward", "trainer.devices=2", "hydra.run.dir=two")
    bistable(*job, "hypergradient=truncated", "hypergradient.steps=1", "hydra.run.dir=one")
    assert (summary_of("two")["processes"], summary_of("two")["hypergradient"]) == (2, "forward")
    torch.testing.assert_close(load_variables("two"), load_variables("one"), rtol=0, atol=1e-9)
