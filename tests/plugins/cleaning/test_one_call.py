import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bistable
from bistable.data.samples import Role
from bistable.plugins.cleaning import recipe
from tests.support import blobs

SAMPLES = blobs(n=260, shape=(20,))
X, TRUTH, ROWS = SAMPLES.inputs, SAMPLES.targets, np.arange(260)
WRONG, TRUSTED = (ROWS % 10 == 0) & (ROWS < 200), ROWS >= 200
Y = (TRUTH + WRONG) % 3
pytestmark = pytest.mark.filterwarnings("ignore:Nothing is trusted")


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    """Also notes what each solver was given to trust."""
    monkeypatch.chdir(tmp_path)
    seen, train, config = [], recipe.train, recipe._config()

    def briefly(solver, K):
        seen.append(set(solver.data.sets["val"].rows[0]) | set(solver.data.sets["train"].rows[0]))
        train(solver, 10)

    monkeypatch.setattr(recipe, "train", briefly)
    refit = {"lr": 0.02, "batch_size": 64, "epochs": 1, "fewest_steps": 15}
    monkeypatch.setitem(config["clean"], "refit", config["clean"]["refit"] | refit)
    return seen


def flagged(result):
    return set(result.suspects["id"][result.suspects["flagged"]])


@pytest.mark.slow
def test_the_readers_guesses_can_be_overruled():
    frame = pd.DataFrame(X).assign(year=1700 + ROWS, ward=ROWS % 4)
    letters = np.array(["a", "A", "NA"])
    result = bistable.clean(
        frame, letters[Y], TRUSTED, keep=["year"], categorical=["ward"], verbatim=True
    )
    assert (result.model.predict(frame) == letters[TRUTH]).mean() > 0.95
    *_, year, ward = result.model.encoding["features"]
    assert (year["mean"], ward["levels"]) == (1799.5, list("0123"))


@pytest.mark.slow
def test_copies_of_the_trusted_rows_are_no_further_evidence():
    trusted = np.tile(X[200:], (3, 1)), np.tile(Y[200:], 3)
    table = bistable.clean(X[:200], Y[:200], trusted).comparison
    assert set(table["tested"]) == {60}
    leads = 60 * (table["accuracy"].iloc[0] - table["accuracy"])
    np.testing.assert_allclose(table["gained"] - table["lost"], leads, atol=1e-9)


@pytest.mark.slow
def test_arrays_with_a_mask_or_a_pair(quick):
    result = bistable.clean(X, Y, TRUSTED)
    suspects = result.suspects
    assert sorted(suspects["id"]) == list(range(200)) and suspects["score"].is_monotonic_increasing
    assert len(flagged(result) ^ set(ROWS[WRONG])) <= 2
    assert (suspects["label"] == Y[suspects["id"]]).all()
    assert (suspects["suggested_label"] == TRUTH[suspects["id"]]).mean() > 0.98
    model = pickle.loads(pickle.dumps(result.model))
    assert (model.predict(X) == TRUTH).mean() > 0.95
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)
    planted = pd.crosstab(TRUTH[:200], Y[:200])
    np.testing.assert_allclose(result.noise, planted, atol=2.5)
    assert not list(Path().iterdir())

    # Every trusted row is tested once, by a solver that has not seen it.
    assert sorted(row for seen in quick for row in set(ROWS) - seen) == list(range(200, 260))
    assert set(result.comparison["tested"]) == {60}
    assert {"scores", "pooled", "cross_fit"} < set(result.comparison["method"])

    paired = bistable.clean(X[:200], Y[:200], (X[200:], Y[200:]))
    pd.testing.assert_frame_equal(paired.suspects, suspects)


def test_a_data_frame_with_nothing_trusted_keeps_its_index_and_labels():
    frame = pd.DataFrame(X, index=[f"row {i}" for i in ROWS], columns=list("abcdefghijklmnopqrst"))
    names = np.array(["ash", "elm", "oak"])
    with pytest.warns(match="trusted"):
        result = bistable.clean(frame, pd.Series(names[Y], frame.index), folder="out")
    assert set(result.suspects["id"]) == set(frame.index)
    assert len(flagged(result) ^ set(frame.index[WRONG])) <= 2
    assert (result.model.predict(frame.iloc[:, ::-1]) == names[TRUTH]).mean() > 0.95
    assert result.verdict.answer == "cannot tell"
    assert pd.read_csv("out/suspects.csv")["id"].tolist() == result.suspects["id"].tolist()
    with pytest.raises(bistable.InputError, match="exists already"):
        bistable.clean(frame, names[Y], folder="out")


@pytest.mark.slow
def test_a_tested_row_takes_its_near_copies_with_it(quick):
    near = X[200:] + np.random.default_rng(0).normal(0, 0.05, X[200:].shape)
    bistable.clean(np.vstack([X[:200], near]), [*Y[:200], *Y[200:]], (X[200:], Y[200:]))
    for seen in quick[1:]:
        assert [row in seen for row in range(200, 260)] == [row in seen for row in range(260, 320)]


def test_it_trains_on_one_thread_and_gives_the_others_back(monkeypatch):
    before, used = torch.get_num_threads(), []
    monkeypatch.setattr(recipe, "_solver", partial(noting_threads, used, recipe._solver))
    torch.set_num_threads(2)
    try:
        bistable.clean(X, Y)
        assert used == [1] and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def noting_threads(used, build, data):
    used.append(torch.get_num_threads())
    return build(data)


def test_samples_with_further_tensors_are_refused():
    roles = np.where(TRUSTED, Role.TRUSTED, Role.TRAIN)
    with pytest.raises(bistable.InputError, match=r"features.*mask"):
        recipe.try_out(replace(SAMPLES, roles=roles, fields={"mask": X > 0}), seed=0)


def test_too_many_classes_are_refused_before_any_training(quick):
    labels = np.arange(4010) // 2
    with pytest.raises(bistable.InputError, match="2,000 classes"):
        bistable.clean(np.random.default_rng(0).normal(size=(4010, 2)), labels.astype(str))
    assert not quick


def test_labels_that_the_inputs_cannot_judge_are_not_called_clean():
    with pytest.warns(match="chance"):
        result = bistable.clean(np.random.default_rng(1).normal(size=(260, 5)), Y)
    assert not flagged(result) and result.verdict.answer == "cannot tell"


def test_a_class_of_which_much_is_flagged_is_named():
    labels = np.where((ROWS % 5 < 2) & (TRUTH == 0), 2, TRUTH)
    with pytest.warns(match=r"one class.*20%.*: '2' \("):
        result = bistable.clean(X, labels)
    assert result.by_class["flagged"].tolist() == pytest.approx([0, 0, sum(labels != TRUTH)], abs=2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("rows", "trusted"), [(4, 0), (12, 1), (12, 2)])
def test_a_handful_of_rows_gets_no_verdict_in_favour(rows, trusted):
    mask = np.arange(rows) < trusted if trusted else None
    result = bistable.clean(X[:rows], np.arange(rows) % 2 == 0, mask)
    assert len(result.suspects) == rows - trusted and result.suspects["score"].between(0, 1).all()
    assert result.model.predict(X).dtype == bool and result.verdict.answer != "yes"
