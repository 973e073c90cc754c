"""Groups have names, every batch holds each, and a control is a run whose x stands still."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import bistable
from bistable import InputError, Level, Replicas, Role, Split
from bistable.data.checking import as_source
from bistable.measurements.columns import measure
from bistable.measurements.rows import Mean, Refitted, SharedRows
from bistable.plugins.files.table.reader import read_table
from tests.support import blobs, final, replicas, solver_for

NAMES = np.repeat(["web", "books", "code", "target"], [40, 7, 3, 30])
ROLES = np.repeat([Role.TRAIN, Role.TRUSTED], [50, 30])
GROUPED = replace(blobs(n=80), roles=ROLES, fields={"group": NAMES})


def grouped(source=GROUPED, **options):
    return Replicas(source, Split(), **{"repeats": 2, "folds": 3} | options)


@pytest.mark.parametrize("sampling", ["uniform", "epochs"])
def test_every_batch_holds_every_group(sampling):
    data = grouped(sampling=sampling)
    assert data.stratify() == ["books", "code", "web"]
    whole = data.draw("train", 4, range(210))
    assert whole["group"].eq(torch.arange(840) % 3).all()
    assert np.array_equal(data.draw("train", 4, range(5, 7)).rows, whole.rows[:, 20:28])
    counts = np.bincount(whole.rows[0], minlength=50)
    for name, expected in ("web", 7), ("books", 40), ("code", 280 / 3):
        slack = 0.7 if sampling == "epochs" else 4 * expected**0.5
        assert np.abs(counts[NAMES[:50] == name] - expected).max() < slack
    alone = grouped(sampling=sampling, repeats=1)
    alone.stratify()
    assert np.array_equal(alone.draw("train", 4, range(210)).rows[0], whole.rows[0])
    assert not np.array_equal(*whole.rows)


def test_groups_that_are_numbers_go_by_them():
    items = [{"x": torch.ones(2) * i, "y": i % 2, "group": (70, 3)[i % 2]} for i in range(20)]
    samples = as_source(as_source(items))
    assert samples.groups == ["3", "70"]
    assert samples.fields["group"].tolist() == [1, 0] * 10


@pytest.mark.parametrize(
    ("fields", "n_train", "message"),
    [
        ({}, None, "data.group=COLUMN"),
        ({"group": np.where(ROLES, "target", "web")}, None, "one source, 'web'"),
        ({"group": NAMES}, 2, "no sample of the group"),
    ],
)
def test_nothing_to_weigh_is_refused(fields, n_train, message):
    with pytest.raises(InputError, match=message):
        Replicas(replace(GROUPED, fields=fields), Split(n_train=n_train)).stratify()


def test_a_tables_group_is_no_input(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=60), "label": rng.choice(["p", "q"], 60)})
    table["site"] = ["NA", "Oslo", "oslo ", "Oslo"] * 15
    table[:40].to_csv(train := tmp_path / "train.csv", index=False)
    table[40:].drop(columns="site").to_csv(val := tmp_path / "val.csv", index=False)
    samples = as_source(read_table(train, val, label="label", group="site"))
    assert samples.inputs.shape == (60, 1)
    assert samples.groups == ["NA", "Oslo"]
    assert samples.fields["group"].tolist() == [0, 1, 1, 1] * 10 + [-1] * 20
    table[:40].replace("NA", "").to_csv(train, index=False)
    with pytest.raises(InputError, match=r"source.*'site'.*row 1, 5"):
        read_table(train, val, label="label", group="site")


@pytest.mark.parametrize("kind", [bistable.TSGD, bistable.SOBA])
def test_the_control_is_the_run_without_outer_steps(kind):
    learning = solver_for(replicas(repeats=2, swap=True, control=True), kind=kind)
    still = solver_for(replicas(repeats=2), kind=kind, outer=Level(lr=0.0))
    found, expected = final(learning, 6), final(still, 6)
    assert np.allclose(found["control_loss"], expected["test_loss"], rtol=1e-12)
    assert np.allclose(found["gain"], expected["test_loss"] - found["test_loss"])
    assert found["gain"].abs().min() > 1e-6


def test_without_a_test_set_the_gain_is_by_folds():
    found = final(solver_for(grouped(control=True)), 6)
    still = final(solver_for(grouped(), outer=Level(lr=0.0)), 6)
    assert np.allclose(found["gain"], still["val_loss"] - found["heldout_loss"], atol=1e-6)
    assert "gain" not in final(solver_for(grouped(control=True), kind=bistable.PBGD), 1)


def test_means_are_for_each_token():
    lengths = np.random.default_rng(0).integers(1, 9, 80)
    solver = solver_for(grouped(replace(GROUPED, lengths=lengths, scored=20)))
    columns, means = measure(solver, solver.measurements())
    for name, count in ("val", 30), ("train", 20):
        batch = solver.data.look_up(name)[:count]
        losses = solver.score(solver.original(), batch)["loss"].numpy()
        expected = np.average(losses, axis=1, weights=lengths[batch.rows])
        assert np.allclose(columns[f"{name}_loss"], expected)
        assert np.allclose(columns[f"{name}_perplexity"], np.exp(expected))
    means["even"] = Mean.by_length(solver.data, "val", torch.ones(2, 30, dtype=torch.float64))
    errors = SharedRows(solver.data).errors(means, np.ones(2, bool))
    assert errors["even"].squares < 1e-20  # lengths alone are no noise
    assert errors["train_loss"].rows == 20


def test_the_jackknife_over_folds_finds_the_error_of_a_mean():
    data, scores = grouped(repeats=200, folds=5), np.random.default_rng(0).normal(size=80)
    kept = data.dealt.of[:, None] != np.arange(5)[:, None]
    own = scores[data.sets["val"].rows]
    learned = Refitted(torch.tensor(own.mean(1)), torch.tensor((own[:, None] * kept).sum(2) / 24))
    error = SharedRows(data).errors({"mean": learned}, np.ones(200, bool))["mean"]
    assert error.variance == pytest.approx(scores[50:].var(ddof=1) / 30, rel=0.15)
