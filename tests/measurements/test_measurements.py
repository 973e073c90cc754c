import numpy as np
import pytest
import torch

from bistable import SGD, Classification, Evaluation, Level, Reweighting
from bistable.core.params import trainable
from bistable.data.datasets.synthetic import logistic
from bistable.measurements.table import summarise
from bistable.measurements.weights import auroc
from bistable.problems.regimes import StronglyConvex
from bistable.statistics.intervals import estimate
from bistable.training.fit import fit
from tests.support import final, mlp, regression_replicas, replicas, solver_for, train


def bilevel(model=None, **options):
    return solver_for(replicas(**options), Reweighting(model or mlp(5)), T=2)


def single_level(model=None, **options):
    data = replicas(single_level=True, **options)
    return SGD(Classification(model or mlp(5)), data, inner=Level(lr=0.2, batch_size=8))


def put(data, name, where, source, origin):
    """Overwrite samples of a set in every repeat."""
    data.sets[name].rows[:, where] = source.rows[:, origin]
    data.sets[name].targets[:, where] = source.targets[:, origin]


def flat(solver):
    parts = (trainable(params).values() for params in solver.output().values())
    return torch.cat([value[0].flatten() for part in parts for value in part])


def loss_on(solver, batch):
    return solver.score(solver.output(), batch)["loss"][0]


def test_swap_gap_is_zero_when_validation_is_ignored():
    solver = solver_for(replicas(repeats=3, swap=True), T=3, outer=Level(lr=0))
    metrics = final(solver, 10)
    assert metrics["swap_gap"].abs().max() < 1e-14
    assert metrics["gap"].abs().min() > 1e-3
    assert (metrics["auroc"] == 0.5).all()


@pytest.mark.parametrize("make", [bilevel, single_level])
def test_gaps_follow_from_two_separate_runs(make):
    together, original, twin = make(swap=True), make(), make()
    data, name = together.data, together.data.perturbed
    put(twin.data, name, slice(None), data.sets["ghost"], slice(None))
    row = final(together, 12).iloc[0]
    train(original, 12), train(twin, 12)
    own, ghost, test = (data.look_up(n) for n in (name, "ghost", "test"))
    halves = (
        loss_on(original, ghost)
        - loss_on(original, own)
        + loss_on(twin, own)
        - loss_on(twin, ghost)
    )
    assert abs(row["swap_gap"]) > 1e-4
    assert row["swap_gap"] == pytest.approx(halves.mean().item() / 2)
    assert row["gap"] == pytest.approx(
        (loss_on(original, test).mean() - loss_on(original, own).mean()).item()
    )
    assert row["train_val_gap"] == row["val_loss"] - row["train_loss"]


@pytest.mark.parametrize("model", [mlp(5), mlp(5, dropout=0.3, batch_norm=True)])
@pytest.mark.parametrize("make", [bilevel, single_level])
def test_neighbours_equal_separate_runs_on_the_edited_sets(make, model):
    together, original = make(model, swap=True, neighbours=2), make(model)
    data, row = together.data, final(together, 15).iloc[0]
    train(original, 15)
    distances, changes = [], []
    for j, i in enumerate(data.edited[0]):
        alone = make(model)
        put(alone.data, data.perturbed, i, data.sets["spare"], j)
        train(alone, 15)
        replaced = data.look_up(data.perturbed, np.array([[i]]))
        distances.append((flat(alone) - flat(original)).norm().item())
        changes.append((loss_on(alone, replaced) - loss_on(original, replaced)).item())
    assert min(distances) > 0
    assert row["beta_l1"] == pytest.approx(np.mean(distances))
    assert row["beta_l2_sq"] == pytest.approx(np.mean(np.square(distances)))
    assert row["replace_one_gap"] == pytest.approx(np.mean(changes))
    if make is bilevel:
        assert row["beta_l2_sq_x"] + row["beta_l2_sq_y"] == pytest.approx(row["beta_l2_sq"])


@pytest.mark.parametrize("case", ["by itself", "never drawn"])
def test_a_neighbour_that_sees_nothing_new_is_exactly_zero(case):
    solver = bilevel(neighbours=1, n_val=100, dtype=torch.float32)
    data = solver.data
    drawn = data.positions("val", 5, range(6))[0]
    if case == "by itself":
        data.edited[0, 0] = drawn[0]
        put(data, "spare", 0, data.sets["val"], drawn[0])
    else:
        data.edited[0, 0] = np.setdiff1d(np.arange(100), drawn)[0]
    assert final(solver, 6).loc[0, ["beta_l1", "beta_l2_sq", "replace_one_gap"]].tolist() == [
        0,
        0,
        0,
    ]
    torch.testing.assert_close(*solver.x["logits"])


def test_uniform_stability_averages_over_orders_before_the_maximum():
    solver = single_level(neighbours=1, orders=3)
    row, data = final(solver, 20).iloc[0], solver.data
    probes = [
        data.look_up("test", copies=2),
        data.look_up("spare", copies=2),
        data.look_up("train", data.edited, 2),
    ]
    losses = torch.cat([solver.score(solver.output(), batch)["loss"] for batch in probes], dim=1)
    changes = losses[1::2] - losses[::2]
    assert row["uniform_stability"] == pytest.approx(changes.mean(dim=0).max().item())
    assert row["uniform_stability"] < changes.amax(dim=1).mean()


@pytest.mark.parametrize("level", ["bilevel", "single"])
def test_the_three_gaps_agree(level):
    options = {
        "n_train": 20,
        "n_val": 10,
        "n_test": 100,
        "repeats": 150,
        "swap": True,
        "neighbours": 4,
    }
    if level == "bilevel":
        solver = solver_for(
            regression_replicas(**options), StronglyConvex(), T=2, outer=Level(lr=0.3)
        )
    else:
        data = replicas(logistic(), single_level=True, **options)
        solver = SGD(Classification(mlp()), data, inner=Level(lr=0.5, batch_size=2))
    rows = final(solver, 40)
    assert estimate(rows["swap_gap"]).excludes_zero
    for name in ("gap", "replace_one_gap"):
        assert not estimate(rows[name] - rows["swap_gap"]).excludes_zero


def test_auroc_is_the_share_of_pairs_in_order_and_ties_count_half():
    rng = np.random.default_rng(0)
    scores, wrong = rng.integers(5, size=80), rng.random(80) < 0.3
    in_order = (np.sign(scores[wrong, None] - scores[~wrong]) + 1) / 2
    assert auroc(scores, wrong) == pytest.approx(in_order.mean())
    assert np.isnan([auroc(scores * np.nan, wrong), auroc(scores, wrong & False)]).all()


@pytest.mark.parametrize("poison", [float("nan"), 1e7])
def test_a_diverged_twin_marks_its_repeat_alone_and_for_good(poison):
    solver, sound = bilevel(repeats=3, swap=True), bilevel(repeats=3, swap=True)
    evaluation = Evaluation(1)
    evaluation.measure(solver)
    solver.y["head.bias"][3, 0] = poison
    fit(solver, 2, [evaluation])
    rows, expected = evaluation.metrics[-3:], final(sound, 2)
    assert evaluation.metrics["diverged"].tolist() == [0, 0, 0] + [0, 1, 0] * 2
    assert summarise(rows)["val_loss"] == estimate(expected["val_loss"][[0, 2]])
