"""A left-out row cannot reach its copy, and what the copies measure is what a plain run would."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bistable
from bistable import InputError, Level, Replicas, Reweighting, Role, Split, WeightDecay
from bistable.problems.features import Features
from tests.support import blobs, final, mlp, replicas, solver_for

SOLVERS = "TSGD SSGD UD SOBA SABA AmIGO StocBiO TTSA F2SA BOME PBGD RandomSearch".split()  # noqa: SIM905
SOLVERS += ["SRBA", "MEHA", "L2RW", "Baseline"]
FIXED = replace(blobs(n=50), roles=np.repeat([Role.TRAIN, Role.TRUSTED], [30, 20]))


def fixed(source=FIXED, **options):
    return Replicas(source, Split(), **{"folds": 3, "repeats": 2, "dtype": torch.float64} | options)


class FromValidation(Reweighting):
    """Starts at the mean of validation samples, however it asks for them."""

    def start(self, data):
        x, y = super().start(data)
        drawn, whole = data.draw("val", None, range(1)), data.look_up("val")
        shift = drawn.inputs[0].mean() + whole.inputs.mean() + whole.targets.double().mean()
        return {"logits": x["logits"] + shift}, y


def reached(name, problem, change, **options):
    """Which of the folds' copies move when one validation row does, and which leave it out."""
    ends = []
    for changed in (False, True):
        data = fixed(replace(FIXED, inputs=FIXED.inputs.copy()), **options)
        row, val = 41, data.sets["val"]
        if changed and change == "label":
            val.targets[val.rows == row] = (FIXED.targets[row] + 1) % 3
        elif changed:
            data.pool.inputs[row] += 1
        levels = {"inner": Level(lr=0.2, batch_size=4), "outer": Level(lr=0.5, batch_size=None)}
        levels = {"inner": levels["inner"]} if name == "RandomSearch" else levels
        if name == "Baseline":
            levels = {"inner": Level(lr=0.2, batch_size=None), "kind": "val_only"}
        solver = getattr(bistable, name)(problem(), data, **levels)
        final(solver, 4)
        state = [*solver.x.values(), *solver.y.values()]
        state += [solver.least] if name == "RandomSearch" else []
        ends.append(torch.cat([v.reshape(len(v), -1) for v in state], dim=1))
    moved = data.kinds.of("folds", (ends[0] != ends[1]).any(dim=1)).numpy()
    return moved, data.dealt.of[val.rows == row][:, None] == np.arange(3)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS)
def test_a_left_out_row_cannot_reach_its_copy(name):
    for change in ("label", "input"):
        moved, leaves_out = reached(name, lambda: Reweighting(mlp(5)), change)
        assert (moved == ~leaves_out).all()


@pytest.mark.parametrize(
    "problem",
    [
        lambda: FromValidation(mlp()),
        lambda: WeightDecay(mlp(5, batch_norm=True, dropout=0.2)),
        lambda: Features(mlp(5)),
        lambda: bistable.WeightNet(mlp()),
    ],
)
def test_nor_through_a_start_a_model_or_other_copies(problem):
    moved, leaves_out = reached("TSGD", problem, "input")
    assert (moved == ~leaves_out).all()


def test_a_problem_that_prepares_on_validation_samples_is_refused():
    class Prepared(Reweighting):
        def prepare(self, data):
            super().prepare(data)
            self.centre = data.look_up("val").inputs.mean()

    with pytest.raises(InputError, match=r"validation samples.*`start`"):
        solver_for(fixed(), Prepared(mlp()))


def test_folds_change_nothing_of_the_other_copies():
    copies = {"repeats": 2, "swap": True, "neighbours": 2}
    without, beside = (final(solver_for(replicas(folds=f, **copies), T=3), 20) for f in (0, 4))
    shared = [name for name in without if not name.startswith("heldout")]
    assert without["beta_l1"].min() > 0
    np.testing.assert_allclose(beside[shared], without[shared], rtol=1e-12)


def test_the_columns_are_those_of_ordinary_modules():
    solver = solver_for(data := fixed(), T=3)
    rows, network = final(solver, 20), solver.problem.classifier.network
    inputs, labels = (
        torch.tensor(v[data.sets["val"].rows[1]]) for v in (FIXED.inputs, FIXED.targets)
    )
    models = [
        network.module_with({n: v[5 + fold] for n, v in solver.y.items()}) for fold in range(3)
    ]
    losses = [
        [torch.nn.functional.cross_entropy(model(u[None])[0], label).item() for model in models]
        for u, label in zip(inputs, labels, strict=True)
    ]
    unseen = [row.pop(fold) for row, fold in zip(losses, data.dealt.of[1], strict=True)]
    assert rows["heldout_loss"][1] == pytest.approx(np.mean(unseen))
    assert rows["fold_gap"][1] == pytest.approx(np.mean(unseen) - np.mean(losses))
    assert data.size("val") == 20 and rows["test_loss"].isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("copies", [{"folds": 5}, {"swap": True}])
def test_heldout_loss_follows_the_test_loss_where_val_loss_does_not(copies):
    source = blobs(n=3000, shape=(20,), classes=2)
    source = replace(
        source, inputs=source.inputs / 5 + np.random.default_rng(1).normal(size=(3000, 20))
    )
    data = replicas(source, 60, 20, 400, repeats=40, **copies)
    levels = {"inner": Level(lr=0.5, batch_size=None), "outer": Level(lr=100, batch_size=None)}
    rows = final(solver_for(data, Reweighting(mlp()), T=8, **levels), 60)
    error = rows["heldout_loss"] - rows["test_loss"]
    assert abs(error.mean()) < 3 * error.sem() < (rows["test_loss"] - rows["val_loss"]).mean()


def test_rows_are_dealt_by_class_and_like_rows_together():
    data = fixed(folds=4)
    for folds, labels in zip(data.dealt.of, data.sets["val"].targets, strict=True):
        counts = np.bincount(4 * labels + folds, minlength=12).reshape(3, 4)
        assert np.ptp(counts, axis=1).max() <= 1 and set(counts.sum(axis=0)) == {5}

    inputs, documents = FIXED.inputs.copy(), np.arange(50) // 2
    inputs[[33, 38]] = inputs[30]
    data = fixed(replace(FIXED, inputs=inputs, fields={"document": documents}, allow="copies"))
    for folds, rows in zip(data.dealt.of, data.sets["val"].rows, strict=True):
        by_row = folds[rows.argsort()]
        assert (by_row[::2] == by_row[1::2]).all() and by_row[0] == by_row[3] == by_row[8]


def test_stand_ins_are_drawn_evenly_from_the_kept_rows():
    data = fixed(repeats=1)
    counts = np.bincount(data.draw("val", 20, range(400)).rows[1], minlength=50)
    kept = data.sets["val"].rows[0][data.dealt.of[0] != 0]
    assert counts[kept].sum() == 8000
    np.testing.assert_allclose(counts[kept], 8000 / len(kept), rtol=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 21}, "at least 21 validation rows.*There are 20"),
        ({"source": replace(FIXED, inputs=0 * FIXED.inputs)}, "There are 1"),
        ({"folds": 1}, "at least 2"),
        ({"single_level": True}, "Set folds=0"),
    ],
)
def test_folds_that_cannot_be_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fixed(**options)
