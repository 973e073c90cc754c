"""The solvers that take no estimator, against closed forms and against the promises of the base."""

import io
import json
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

from bistable import InputError, Level, Reweighting, WeightDecay, WeightNet, descend, load_run
from bistable.core.arguments import bind_accepted
from bistable.problems.features import Features
from bistable.problems.linear_cleaning import LinearCleaning
from bistable.problems.regimes import StronglyConvex
from bistable.solvers import base
from bistable.solvers.amigo import AmIGO
from bistable.solvers.bome import BOME
from bistable.solvers.f2sa import F2SA
from bistable.solvers.meha import MEHA
from bistable.solvers.pbgd import PBGD
from bistable.solvers.random_search import RandomSearch
from bistable.solvers.saba import SABA
from bistable.solvers.soba import SOBA
from bistable.solvers.srba import SRBA
from bistable.solvers.stocbio import StocBiO
from bistable.solvers.ttsa import TTSA
from tests.support import QUIET, ROOT, final, mlp, regression_replicas, replicas, summary_of, train

KINDS = {
    "soba": SOBA,
    "saba": SABA,
    "srba": partial(SRBA, period=3),
    "amigo": partial(AmIGO, N=2),
    "stocbio": partial(StocBiO, Q=2),
    "ttsa": partial(TTSA, Q=3),
    "f2sa": F2SA,
    "bome": BOME,
    "pbgd": partial(PBGD, ramp=2),
    "meha": MEHA,
    "random_search": RandomSearch,
}
GRADIENT_SOLVERS = [name for name in KINDS if name != "random_search"]


def build(kind, data=None, problem=None, **options):
    given = {"T": 2, "inner": Level(lr=0.2, batch_size=4), "outer": Level(lr=2.0, batch_size=6)}
    maker = bind_accepted(KINDS.get(kind, kind), **given | options)
    return maker(problem or Reweighting(mlp(5)), data or replicas())


def distance(kind, K, inner=1.0, outer=1.0, batch_size=None, **options):
    """From the closed form's x, relative to that of the start."""
    data, problem = regression_replicas(n_train=60, n_val=60), StronglyConvex(mu=0.3)
    inner, outer = (Level(lr=lr, batch_size=batch_size) for lr in (inner, outer))
    solver = build(kind, data, problem, inner=inner, outer=outer, **options)
    train(solver, K)
    x, _ = problem.solution(data.look_up("train"), data.look_up("val"))
    return float((solver.x["x"] - x["x"]).norm() / x["x"].norm())


@pytest.mark.parametrize("kind", ["soba", "saba", "srba", "amigo"])
def test_unbiased_solvers_reach_the_closed_form(kind):
    assert distance(kind, 80) < 1e-8


def test_saba_reaches_it_on_small_batches_of_unequal_size_where_soba_does_not():
    assert distance(SABA, 200, 0.4, 0.4, batch_size=16) < 1e-8
    assert distance(SOBA, 100, 0.4, 0.4, batch_size=16) > 1e-2


@pytest.mark.slow
def test_the_bias_of_stocbio_falls_as_its_series_converges():
    for Q in (1, 6, 16):
        assert 0.001 * 0.5**Q < distance(partial(StocBiO, Q=Q), 50, T=1) < (1 - 0.3) ** (Q + 1)


def test_the_random_terms_of_ttsa_average_to_the_hypergradient():
    data, problem, Q = regression_replicas(), StronglyConvex(mu=0.5), 14
    levels = {"inner": Level(lr=1, batch_size=None), "outer": Level(lr=0, batch_size=None)}
    solver, seen = build(partial(TTSA, Q=Q, exponents=(0, 0)), data, problem, **levels), []
    solver.random = lambda _: {"P": torch.tensor([max(solver.k - 20, 0)])}
    solver.step_along = lambda slope, _: seen.append(slope["x"]) or solver.finish_step()
    train(solver, 20 + Q)
    exact = problem.exact_hypergradient(solver.x, data.look_up("train"), data.look_up("val"))["x"]
    assert (sum(seen[20:]) / Q - exact).norm() < 0.5**Q * exact.norm()


def test_ttsa_nears_the_closed_form_as_its_steps_fall():
    assert distance(partial(TTSA, Q=5), 150) < 0.03


@pytest.mark.parametrize("kind", [partial(F2SA, growth=0), partial(PBGD, ramp=10)])
def test_the_bias_of_a_penalty_falls_like_its_inverse(kind):
    step = {F2SA: lambda _: 1.0, PBGD: float}[kind.func]  # PBGD divides it by the penalty
    low, high = (distance(partial(kind, penalty=p), 80, outer=step(p) / 2, T=1) for p in (8, 16))
    assert high < 0.05 and low / high == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(("tied", "steps"), [(True, [2, 2 / 4, 2 / 9]), (False, [2, 2, 2])])
def test_the_outer_step_of_f2sa_falls_as_its_penalty_grows(tied, steps):
    solver, seen = build(partial(F2SA, growth=2, tied=tied)), []
    solver.step_along = lambda _, lr: seen.append(lr) or solver.finish_step()
    train(solver, 3)
    assert seen == pytest.approx(steps)


def test_the_bias_of_bome_falls_as_z_nears_the_inner_minimiser():
    short, long = (distance(BOME, 60, T=T) for T in (1, 8))
    assert long < 0.1 and long < short / 3


def test_random_search_keeps_the_candidate_with_the_least_validation_loss():
    solver = build(partial(RandomSearch, low=-1, high=3), replicas(repeats=2, swap=True), T=5)
    seen, start, draw = [], dict(solver.y0), solver.random
    solver.random = lambda *args: seen.append(draw(*args)) or seen[-1]
    train(solver, 8)
    problem, val = solver.problem, solver.data.draw("val", None, range(1))
    ends = [descend(problem, x, start, solver.inner_steps(k, 0)) for k, x in enumerate(seen)]
    losses = torch.stack([problem.outer_loss({}, y, val).mean(dim=1) for y in ends])
    assert len(set(losses.argmin(dim=0).tolist())) > 1
    for replica, k in enumerate(losses.argmin(dim=0)):
        assert solver.x["logits"][replica].equal(seen[k]["logits"][replica])
        torch.testing.assert_close(solver.y["head.bias"][replica], ends[k]["head.bias"][replica])
    drawn = torch.stack([x["logits"] for x in seen])
    assert -1 <= drawn.min() < -0.9 and 2.9 < drawn.max() <= 3


def with_buffers():
    return Reweighting(mlp(5, batch_norm=True, dropout=0.2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_repeats_do_not_mix_and_resuming_is_exact(kind):
    def many():
        return build(kind, replicas(repeats=3, swap=True, neighbours=2), with_buffers())

    whole, first, second = many(), many(), many()
    among, alone = final(whole, 5), final(build(kind, replicas(), with_buffers()), 5)
    pd.testing.assert_frame_equal(alone, among.loc[:0, alone.columns], rtol=1e-9)
    assert whole.y["buffer:norm0.running_mean"].abs().min() > 0
    assert kind == "random_search" or among["swap_gap"].any()

    train(first, 2)
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    train(second, 3)
    torch.testing.assert_close(second.variables(), whole.variables(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_compiling_changes_nothing(kind, monkeypatch, capsys):
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)
    problems = {"soba": with_buffers, "f2sa": lambda: Features(mlp(4))}
    problems |= {
        "pbgd": lambda: WeightNet(mlp(4)),
        "amigo": lambda: WeightDecay(mlp(4), "layer", 1),
    }
    make = problems.get(kind, type("WithoutClosedForm", (LinearCleaning,), {}))
    plain, compiled = (build(kind, replicas(repeats=2, swap=True), make()) for _ in range(2))
    compiled.compile()
    train(plain, 3), train(compiled, 3)
    assert "Compiling" in capsys.readouterr().err
    torch.testing.assert_close(compiled.variables(), plain.variables(), rtol=0, atol=1e-11)


@pytest.mark.slow
def test_compiled_code_gives_the_same_run():
    plain, compiled = (build(SABA, replicas(repeats=2), with_buffers()) for _ in range(2))
    compiled.compile()
    train(plain, 3), train(compiled, 3)
    torch.testing.assert_close(compiled.variables(), plain.variables(), rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_only_first_order_solvers_take_a_model_without_a_second_derivative(kind):
    class Once(torch.autograd.Function):
        forward = staticmethod(lambda context, h: context.save_for_backward(h) or h.sin())
        backward = staticmethod(
            torch.autograd.function.once_differentiable(lambda c, g: g * c.saved_tensors[0].cos())
        )

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(6, 4), nn.Linear(4, 3)

        def forward(self, inputs):
            return self.second(Once.apply(self.first(inputs)))

    if kind in ("f2sa", "bome", "pbgd", "meha", "random_search"):
        start, end = train(build(kind, problem=Reweighting(Model)), 10)["val_loss"]
        assert end < start
    else:
        with pytest.raises(InputError, match="derivative"):
            build(kind, problem=Reweighting(Model))


def test_saba_refuses_tables_that_would_not_fit(monkeypatch):
    tables = build(SABA).tables
    size = sum(table.nbytes for term in tables.values() for table in term.values())
    x, y = 30, 6 * 5 + 5 + 5 * 3 + 3
    assert size == 8 * (8 * (x + 2 * y) + 4 * (x + y))
    monkeypatch.setattr(base, "available_bytes", lambda: 2 * size - 1)
    with pytest.raises(InputError, match=r"SABA's tables .* raise inner\.batch_size"):
        build(SABA)


def test_linear_cleaning_standardises_by_each_training_set():
    data = replicas(repeats=2, swap=True)
    solver, test = build(SOBA, data, LinearCleaning()), data.look_up("test", copies=2)
    assert solver.x["logits"].eq(-2).all() and not solver.y["weight"].any()
    own, W = data.look_up("train", copies=2).inputs, torch.randn(4, 3, 6, dtype=torch.float64)
    u = (test.inputs - own.mean(dim=1, keepdim=True)) / own.std(dim=1, keepdim=True, correction=0)
    torch.testing.assert_close(solver.problem.logits({"weight": W}, test), u @ W.mT)


SMALL = ["model=linear", "data.n_train=64", "data.n_val=64", "data.n_test=20", "repeats=1", *QUIET]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "named"),
    [
        ("solver=soba T=4 hypergradient=cg inner.momentum=0.5", "T hypergradient inner.momentum"),
        ("solver=random_search T=1 outer.lr=1 optimizer=adam", "outer.lr optimizer"),
        ("solver=amigo inner.optimizer=adam inner.momentum=0.5", "inner.momentum"),
        ("solver=f2sa inner.optimizer=adam", "inner.optimizer"),
        ("solver=soba inner.optimizer=adam inner.eps=0.1", "inner.optimizer"),
    ],
)
def test_an_ignored_setting_is_named(bistable, given, named):
    bistable(*SMALL, "K=1", *given.split(), "hydra.run.dir=out")
    warned = [text.split()[text.split().index("ignores") + 1] for text in ignoring("out")]
    assert sorted(key.rstrip(",") for key in warned) == sorted(named.split())


def ignoring(folder):
    return [text for text in summary_of(folder)["warnings"] if " ignores " in text]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "batches"),
    [
        *(("solver=soba", 2), ("solver=amigo", 22), ("solver=f2sa", 32), ("T=3 outer.lr=1", 4)),
        ("solver=ttsa", 3 + sum(range(10)) / 10),
    ],
)
def test_a_budget_of_samples_sets_K(bistable, given, batches):
    sizes = ["inner.batch_size=5", "outer.batch_size=5"]
    bistable(*SMALL, *sizes, *given.split(), "K=null", "budget=400", "hydra.run.dir=out")
    assert summary_of("out")["k"] == 400 // (5 * batches)


def test_a_stored_run_keeps_the_steps_that_its_budget_bought(bistable, monkeypatch):
    given = [*SMALL, "solver=ttsa", "K=null", "budget=2400", "hydra.run.dir=out"]
    with monkeypatch.context() as patch:
        patch.setattr("bistable.cli.job.build.Builder._steps_in_budget", 3)
        bistable(*given)
    Path("out/summary.json").write_text(json.dumps(summary_of("out") | {"status": "interrupted"}))
    bistable(*given)
    assert summary_of("out")["k"] == summary_of("out")["K"] == 3


def test_every_solver_has_its_option():
    options = {path.stem for path in (ROOT / "conf/solver").iterdir()}
    assert options - KINDS.keys() == {"baseline", "exact", "l2rw", "sgd", "ssgd", "tsgd", "ud"}


@pytest.mark.slow
@pytest.mark.parametrize("name", GRADIENT_SOLVERS)
def test_its_own_step_sizes_find_the_wrong_labels(bistable, name):
    given = f"solver={name} model=linear K=300 repeats=1 swap=false hydra.run.dir=out"
    bistable(*QUIET, *given.split())
    assert load_run("out")["auroc"].iloc[-1] > 0.7
