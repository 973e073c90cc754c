"""Schedules, warm-up, Nesterov's momentum and clipping, against plain PyTorch."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from torch.nn.utils import clip_grad_norm_
from torch.optim import lr_scheduler as schedulers

import bistable
from bistable import SGD, TSGD, UD, InputError, Level, Reweighting, Truncated, Unrolled
from bistable.core.params import clipped
from bistable.hypergradients.forward import Forward
from bistable.plugins.fastpath.lowrank import LowRank
from bistable.training.fit import fit
from tests.support import (
    BARE,
    assert_matches_finite_differences,
    blobs,
    estimate_with,
    mentions,
    mlp,
    replicas,
    solver_for,
    train,
)

COSINE = Level(lr=0.3, batch_size=4, weight_decay=0.1, schedule="cosine", warmup=0.25)
CLIPPED = replace(COSINE, clip=0.5)
WHOLE = replace(CLIPPED, momentum=0.8, nesterov=True)
OUTER = Level(lr=2.0, batch_size=5, weight_decay=0.01, schedule="step", clip=0.003)
NESTEROV = partial(torch.optim.SGD, momentum=0.8, nesterov=True)


def warm_cosine(optimizer, length):
    """The schedule of COSINE, as one writes it in PyTorch."""
    warmup = length // 4
    rise = schedulers.LinearLR(optimizer, 1 / (warmup + 1), total_iters=warmup)
    fall = schedulers.CosineAnnealingLR(optimizer, length - warmup)
    return schedulers.SequentialLR(optimizer, [rise, fall], [warmup])


def sizes_of(make_scheduler, length, lr=0.3):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=lr)
    scheduler, sizes = make_scheduler(optimizer), []
    for _ in range(length):
        sizes.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return sizes


class PlainLoop:
    """One optimizer, scheduler and call of `clip_grad_norm_` for each replica."""

    def __init__(self, params, level, make_optimizer, make_scheduler):
        self.names, self.level, self.norms = list(params), level, []
        count = len(params[self.names[0]])
        self.replicas = [
            [value[i].clone().requires_grad_() for value in params.values()] for i in range(count)
        ]
        self.optimizers = [
            make_optimizer(each, lr=level.lr, weight_decay=level.weight_decay)
            for each in self.replicas
        ]
        self.schedulers = list(map(make_scheduler, self.optimizers))

    @property
    def params(self):
        return dict(
            zip(self.names, map(torch.stack, zip(*self.replicas, strict=True)), strict=True)
        )

    def step(self, loss):
        loss.backward()
        for each in zip(self.replicas, self.optimizers, self.schedulers, strict=True):
            params, optimizer, scheduler = each
            self.norms.append(float(clip_grad_norm_(params, self.level.clip)))
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()

    def assert_equals(self, params):
        assert min(self.norms) < self.level.clip < max(self.norms)
        torch.testing.assert_close(params, self.params, rtol=0, atol=1e-12)


ONE_CYCLE = partial(schedulers.OneCycleLR, max_lr=1.0, cycle_momentum=False)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"schedule": "cosine"}, partial(schedulers.CosineAnnealingLR, T_max=100)),
        ({"schedule": "cosine", "warmup": 0.25}, partial(warm_cosine, length=100)),
        ({"warmup": 0.07}, partial(schedulers.LinearLR, start_factor=1 / 8, total_iters=7)),
        ({"schedule": "step"}, partial(schedulers.MultiStepLR, milestones=[50, 75])),
        ({"schedule": ONE_CYCLE}, partial(ONE_CYCLE, total_steps=100)),
        ({"schedule": schedulers.PolynomialLR}, partial(schedulers.PolynomialLR, total_iters=100)),
        ({"schedule": partial(schedulers.LinearLR, total_iters=5)}, schedulers.LinearLR),
    ],
)
def test_the_step_sizes_are_pytorchs_in_any_order(settings, reference):
    level = Level(lr=0.3, **settings).over(100)
    backwards = [level.step_size(n) for n in range(100, 0, -1)]
    assert backwards[::-1] == pytest.approx(sizes_of(reference, 100), rel=1e-12)


def test_milestones_count_from_the_start_of_the_warm_up():
    level = Level(lr=3, schedule="step", milestones=[0.5], gamma=0.5, warmup=0.25).over(8)
    assert [level.step_size(n) for n in range(1, 9)] == [1, 2, 3, 3, 1.5, 1.5, 1.5, 1.5]


@pytest.mark.parametrize(
    ("kind", "inner", "estimator", "hidden"),
    [
        (TSGD, WHOLE, None, [5]),
        (TSGD, WHOLE, Forward(), [5]),
        (TSGD, CLIPPED, None, [5]),
        (TSGD, CLIPPED, Truncated(1), []),  # by the closed form
        (UD, WHOLE, Unrolled(2), [5]),
    ],
)
def test_the_inner_steps_are_those_of_a_plain_loop(kind, inner, estimator, hidden):
    options = {"T": 4, "inner": inner, "outer": Level(lr=0), "hypergradient": estimator}
    solver = solver_for(replicas(repeats=3), Reweighting(mlp(*hidden)), kind, **options)
    steps = range(4 if kind is UD else 0, 8)
    optimizer = NESTEROV if inner.nesterov else torch.optim.SGD
    loop = PlainLoop(solver.y, inner, optimizer, partial(warm_cosine, length=len(steps)))
    for t in steps:
        batch = solver.data.draw("train", 4, range(t, t + 1))
        loop.step(solver.problem.inner_loss(solver.x, loop.params, batch).mean(dim=1).sum())
    fit(solver, 2)
    loop.assert_equals(solver.y)


def test_so_are_the_steps_on_one_level():
    problem, data = bistable.Classification(mlp(5)), replicas(repeats=2, single_level=True)
    level = replace(CLIPPED, clip=1.0)
    solver = SGD(problem, data, inner=level, optimizer=NESTEROV)
    loop = PlainLoop(solver.w, level, NESTEROV, partial(warm_cosine, length=8))
    for k in range(8):
        batch = data.draw("train", 4, range(k, k + 1))
        loop.step(problem.loss(loop.params, batch).mean(dim=1).sum())
    fit(solver, 8)
    loop.assert_equals(solver.w)


class Given(bistable.BilevelSolver):
    """A user's solver, whose gradient for x is known."""

    def gradient(self, k):
        scales = torch.tensor([[1e-5], [1.0]], dtype=torch.float64)
        return {"logits": (k + 1) * scales * torch.ones_like(self.x["logits"])}

    def training_step(self, k):
        self.step_along(self.gradient(k), self.outer.step_size(k + 1))


def test_so_are_the_outer_steps_of_a_users_solver_under_their_own_trainer():
    solver = solver_for(replicas(repeats=2), kind=Given, outer=OUTER, optimizer=NESTEROV)
    loop = PlainLoop(solver.x, OUTER, NESTEROV, partial(schedulers.MultiStepLR, milestones=[4, 6]))
    for k in range(8):
        loop.step(bistable.dot(loop.params, solver.gradient(k)).sum())
    Trainer(max_steps=8, enable_checkpointing=False, **BARE).fit(solver)
    loop.assert_equals(solver.x)
    assert solver.last_step()["hypergradient_norm"].tolist() == pytest.approx(loop.norms[-2:])


@pytest.mark.parametrize("inner", [CLIPPED, WHOLE, replace(CLIPPED, optimizer="adam", eps=1e-3)])
def test_hypergradients_stay_exact(inner):
    solver = solver_for(replicas(repeats=2), T=5, inner=inner)
    solver.set_run_length(2)
    for estimator in solver.hypergradient, Unrolled(2), Truncated(5):
        assert_matches_finite_differences(estimator, solver)
    forward, reverse = (estimate_with(each, solver) for each in (Forward(), Truncated(1)))
    torch.testing.assert_close(forward, reverse, rtol=1e-9, atol=1e-13)


def test_clipping_has_a_derivative_at_a_gradient_of_zero():
    slope = torch.zeros(2, 3, requires_grad=True)
    clipped({"w": slope}, 1.0)["w"].sum().backward()
    assert slope.grad.equal(torch.ones(2, 3))


def test_a_schedule_keeps_the_fast_path():
    fast, slow = (solver_for(T=4, inner=COSINE, hypergradient=e) for e in (None, Unrolled()))
    assert fast.hypergradient.name == "lowrank"
    fit(fast, 3), fit(slow, 3)
    torch.testing.assert_close(fast.variables(), slow.variables(), rtol=0, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("inner", [WHOLE, pytest.param(CLIPPED, marks=pytest.mark.slow)])
def test_compiled_steps_follow_the_recipe(inner, monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)
    eager, compiled = (solver_for(T=2, inner=inner) for _ in range(2))
    compiled.compile()
    fit(eager, 3), fit(compiled, 3)
    torch.testing.assert_close(compiled.variables(), eager.variables(), rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        *((name, {6}) for name in ("AmIGO", "StocBiO", "F2SA")),
        *((name, {3}) for name in ("SOBA", "SABA", "SRBA", "TTSA", "MEHA")),
        ("RandomSearch", {2}),
        ("BOME", {2, 3}),
        ("PBGD", {6, 3}),
    ],
)
def test_each_solver_runs_through_its_whole_inner_schedule(name, lengths):
    taken = {}

    def schedule(optimizer, total_steps):
        taken[total_steps] = schedulers.PolynomialLR(optimizer, total_steps)
        return taken[total_steps]

    options = {"inner": Level(lr=0.1, batch_size=5, schedule=schedule)}
    if lengths != {3}:
        options["T"] = 2
    if name != "RandomSearch":
        options["outer"] = Level(lr=0.1)
    fit(getattr(bistable, name)(Reweighting(mlp(3)), replicas(), **options), 3)
    assert {n: each.last_epoch + 1 for n, each in taken.items()} == {n: n for n in lengths}


def test_a_task_adapts_over_its_own_steps():
    problem = bistable.FewShot(mlp(3), ways=2, shots=1, queries=1)
    tasks = replicas(problem.source(blobs(classes=16)), 4, 4, 4, noise=0)
    fit(solver_for(tasks, problem, T=4, inner=replace(COSINE, batch_size=None)), 2)
    assert problem.adaptation.lrs == pytest.approx(sizes_of(partial(warm_cosine, length=4), 4))


def test_one_level_can_serve_for_both():
    solver = solver_for(T=4, inner=COSINE, outer=COSINE)
    fit(solver, 4)
    for level, length in (solver.inner, 16), (solver.outer, 4):
        last = sizes_of(partial(warm_cosine, length=length), length)[-1]
        assert level.step_size(length) == pytest.approx(last)


def whole_recipe(inner=WHOLE):
    return solver_for(replicas(repeats=2), T=2, inner=inner, outer=OUTER, optimizer=NESTEROV)


class Crash(Callback):
    at = None

    def on_train_batch_start(self, trainer, solver, *_):
        if solver.k == Crash.at:
            raise ZeroDivisionError


@pytest.mark.slow
def test_an_interrupted_run_continues_exactly(tmp_path, monkeypatch):
    inner = replace(WHOLE, schedule=ONE_CYCLE)
    launch = partial(bistable.run, K=8, eval_every=1, callbacks=[Crash()])
    whole, resumed = whole_recipe(inner), whole_recipe(inner)
    expected = launch(whole, tmp_path / "whole")
    monkeypatch.setattr(Crash, "at", 5)
    with pytest.raises(ZeroDivisionError):
        launch(whole_recipe(inner), tmp_path / "cut")
    monkeypatch.setattr(Crash, "at", 0)  # so it cannot start afresh
    assert launch(resumed, tmp_path / "cut").equals(expected)
    torch.testing.assert_close(resumed.variables(), whole.variables(), rtol=0, atol=0)

    other = whole_recipe(replace(WHOLE, schedule=partial(ONE_CYCLE, max_lr=0.5)))
    with pytest.raises(InputError, match=r"inner\.schedule\.max_lr \D*1\.0"):
        launch(other, tmp_path / "cut")


def test_a_checkpoint_of_lightning_continues_only_to_its_own_length(tmp_path):
    def trainer(K):
        return Trainer(max_steps=K, enable_checkpointing=False, **BARE)

    whole, begun, resumed, path = whole_recipe(), whole_recipe(), whole_recipe(), tmp_path / "c"
    trainer(6).fit(whole)
    begun.set_run_length(6)
    (first := trainer(3)).fit(begun)
    first.save_checkpoint(path)
    trainer(6).fit(resumed, ckpt_path=path)
    torch.testing.assert_close(resumed.variables(), whole.variables(), rtol=0, atol=0)
    for solver, checkpoint in (whole_recipe(), path), (whole, None):
        with pytest.raises(InputError, match="max_steps=6"):
            trainer(9).fit(solver, ckpt_path=checkpoint)


def test_only_a_schedule_that_needs_no_length_runs_without_one():
    endless = {"max_epochs": 1, "limit_train_batches": 2, "enable_checkpointing": False} | BARE
    with pytest.raises(InputError, match=r"max_steps.*set_run_length"):
        Trainer(**endless).fit(solver_for(inner=COSINE))
    halving = Level(lr=1, schedule=partial(schedulers.ExponentialLR, gamma=0.5))
    Trainer(**endless).fit(solver := solver_for(T=2, inner=halving))
    assert solver.inner_lr == 1 / 8 and not solver.schedule_depends_on_K


class Restarting(TSGD):
    def inner_loop(self, k):
        return self.y, self.inner_steps(k, taken=0)


def scheduled_by(schedule):
    return {"inner": Level(lr=0.1, schedule=schedule)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (scheduled_by(schedulers.ReduceLROnPlateau), "depend on the step alone"),
        (scheduled_by(partial(schedulers.OneCycleLR, max_lr=1)), "cycle_momentum=false"),
        (scheduled_by(schedulers.StepLR), "cannot be built.*step_size"),
        (scheduled_by(lambda optimizer: 0.5), "returned a float"),
        ({"inner": Level(lr=0.1, nesterov=True)}, "needs a momentum"),
        ({"outer": Level(lr=0.1, nesterov=True)}, "optimizer.nesterov"),
        ({"inner": CLIPPED, "hypergradient": LowRank()}, "inner.clip"),
        ({"inner": CLIPPED, "kind": Given, "data": replicas(repeats=2)}, "inner.clip=null"),
        ({"inner": COSINE, "kind": Restarting}, "restarts = True"),
    ],
)
def test_what_cannot_be_followed_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        train(solver_for(**options), 2)


def test_what_a_solver_ignores_is_named():
    solver = solver_for(kind=bistable.SOBA, inner=replace(WHOLE, gamma=0.5))
    solver.set_run_length(2)
    notes = " ".join(solver.notes())
    assert "inner.nesterov and inner.clip" in notes
    assert mentions(notes, "milestones", "gamma", "schedule=step")
