from functools import partial

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

from bistable import (
    SSGD,
    TSGD,
    UD,
    ConjugateGradient,
    Direct,
    Evaluation,
    InputError,
    Level,
    Neumann,
    Problem,
    Reweighting,
    Truncated,
    Unrolled,
)
from bistable.problems.regimes import StronglyConvex
from bistable.statistics.intervals import estimate
from tests.support import blobs, final, mlp, regression_replicas, replicas, solver_for, train


class Linear(Problem):
    """g = −y and f = −x·y: an inner step adds η to y, and a direct outer step adds η·y to x."""

    def start(self, data):
        return {"x": torch.zeros(1)}, {"y": torch.zeros(1)}

    def inner_loss(self, x, y, batch):
        return -y["y"].expand(-1, len(batch))

    def outer_loss(self, x, y, batch):
        return -(x["x"] * y["y"]).expand(-1, len(batch))


def counted(kind, K, inner="constant", outer="constant", **options):
    levels = {"inner": Level(lr=1, schedule=inner), "outer": Level(lr=1, schedule=outer)}
    solver = solver_for(problem=Linear(), kind=kind, hypergradient=Direct(), **levels, **options)
    metrics = train(solver, K, every=5)
    assert metrics["k"].tolist() == sorted({*range(0, K, 5), K})
    return solver.x["x"].item(), solver.y["y"].item()


def test_tsgd_carries_y_on_and_ud_restarts_it():
    assert counted(TSGD, 7, T=3) == (sum(range(3, 22, 3)), 21)
    assert counted(UD, 7, T=3) == (7 * 3, 3)


def test_ssgd_sees_the_new_y_unless_simultaneous():
    assert counted(SSGD, 3) == (1 + 2 + 3, 3)
    assert counted(SSGD, 3, simultaneous=True) == (0 + 1 + 2, 3)


def test_schedules_count_from_one_and_restart_in_ud_only():
    assert counted(TSGD, 2, "inverse", T=2)[1] == pytest.approx(1 + 1 / 2 + 1 / 3 + 1 / 4)
    assert counted(UD, 2, "inverse", "inverse_sqrt", T=2) == pytest.approx(
        (1.5 + 1.5 / 2**0.5, 1.5)
    )


def test_outer_momentum_and_weight_decay():
    solver = solver_for(
        problem=Linear(),
        kind=UD,
        inner=Level(lr=1),
        outer=Level(lr=1, weight_decay=0.1),
        optimizer=partial(torch.optim.SGD, momentum=0.5),
    )
    train(solver, 2)
    assert solver.x["x"].item() == pytest.approx(1 + (0.5 + 1 - 0.1))


def test_ud_restarts_on_the_fast_path_too():
    ud, tsgd = (
        solver_for(kind=kind, T=3, inner=Level(lr=0.2, batch_size=None), outer=Level(lr=0))
        for kind in (UD, TSGD)
    )
    train(ud, 4), train(tsgd, 1)
    torch.testing.assert_close(ud.y, tsgd.y)


def test_a_repeat_does_not_depend_on_the_other_replicas():
    alone = final(solver_for(replicas(repeats=2), T=3), 10)
    among = final(solver_for(replicas(repeats=4, swap=True, neighbours=2), T=3), 10)
    pd.testing.assert_frame_equal(alone, among.loc[:1, alone.columns], rtol=1e-10)
    assert among["val_loss"].nunique() == 4


def test_every_solver_and_T_starts_from_the_same_data_and_weights():
    starts = [
        train(solver_for(kind=kind, T=T), 1)[:1] for kind, T in ((SSGD, 1), (TSGD, 4), (UD, 2))
    ]
    assert starts[0].equals(starts[1]) and starts[0].equals(starts[2])


@pytest.mark.parametrize("kind", [TSGD, UD])
@pytest.mark.parametrize("estimator", [Unrolled(), Direct()])
def test_reaches_the_closed_form_solution_only_through_y(kind, estimator):
    data, problem = regression_replicas(n_train=60, n_val=60), StronglyConvex(mu=0.3)
    inner, outer = (Level(lr=lr, batch_size=None) for lr in (2.0, 1.8))
    solver = solver_for(
        data, problem, kind, T=20, inner=inner, outer=outer, hypergradient=estimator
    )
    train(solver, 20)
    x, y = problem.solution(data.look_up("train"), data.look_up("val"))
    error = max((solver.x["x"] - x["x"]).abs().max(), (solver.y["y"] - y["y"]).abs().max())
    assert error < 1e-6 if estimator.through_y else error > 1e-2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(
            (kind, {"T": T, "hypergradient": estimator})
            for kind, T in ((SSGD, 1), (TSGD, 3), (UD, 3))
            for estimator in (None, Unrolled(), Truncated(2), ConjugateGradient(3), Neumann(3))
        ),
        (SSGD, {"simultaneous": True, "hypergradient": ConjugateGradient(3)}),
    ],
)
def test_planted_errors_rank_above_chance(kind, options):
    data = replicas(blobs(), n_train=60, n_val=60, noise=0.5, repeats=5)
    levels = {"inner": Level(lr=0.1, batch_size=16), "outer": Level(lr=2, batch_size=32)}
    auroc = estimate(
        final(solver_for(data, Reweighting(mlp(5)), kind, **levels, **options), 20)["auroc"]
    )
    assert auroc.mean - auroc.interval > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hypergradient": Direct()}, "outer gradient would be zero"),
        ({"inner": Level(lr=0)}, "outer gradient would be zero"),
        ({"kind": SSGD, "T": 2}, "SSGD takes one inner step"),
        ({"kind": SSGD, "simultaneous": True}, "no step to differentiate"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        solver_for(**options)


def test_lightnings_own_checkpoints_resume_exactly(tmp_path):
    def run(steps, **resume):
        solver, evaluation = solver_for(T=2, optimizer=torch.optim.Adam), Evaluation(2)
        trainer = Trainer(
            max_steps=steps,
            callbacks=evaluation,
            logger=False,
            enable_checkpointing=False,
            accelerator="cpu",
        )
        trainer.fit(solver, **resume)
        return trainer, evaluation.metrics

    run(3)[0].save_checkpoint(tmp_path / "short.ckpt")
    pd.testing.assert_frame_equal(
        run(7, ckpt_path=tmp_path / "short.ckpt")[1], run(7)[1], check_exact=True
    )
