"""Balanced errors, recalls, the weights' F1, and the warning about guessing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, precision_recall_fscore_support, recall_score

from bistable import (
    Baseline,
    Level,
    Replicas,
    Reweighting,
    Role,
    Samples,
    Split,
    Sweep,
    WeightNet,
    run,
)
from bistable.measurements.classes import balanced_error, guesses, is_imbalanced
from bistable.measurements.rows import SharedRows
from bistable.report.contents import Report
from bistable.report.tables import headline
from bistable.statistics.intervals import estimate
from tests.stored_runs import findings_of
from tests.support import blobs, final, mlp, regression_replicas, replicas, solver_for, summary_of

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes")


def answers(solver, name, output):
    """The labels and the predictions of each group on a set."""
    batch = solver.data.look_up(name)
    return batch.targets, solver.problem.classifier.network(output["y"], batch).argmax(dim=2)


def test_balanced_errors_and_recalls_are_those_of_scikit_learn(tmp_path):
    split = Split(n_train=60, n_val=12, n_test=30, noise=0.2, imbalance=10)
    solver = solver_for(Replicas(blobs(classes=12), split, repeats=2, folds=2), T=5)
    last = run(solver, tmp_path, K=2).tail(2)
    recalls = pd.read_csv(tmp_path / "recalls.csv")
    sets = {name: answers(solver, name, solver.original()) for name in ("train", "val", "test")}
    by_fold = torch.stack([answers(solver, "val", solver.output_of("folds", i))[1] for i in (0, 1)])
    sets["heldout"] = sets["val"][0], by_fold.gather(0, torch.tensor(solver.data.dealt.of)[None])[0]
    assert len(sets["val"][0][0].unique()) < 12  # so that some classes are absent
    for name, both in sets.items():
        for repeat, (labels, predicted) in enumerate(zip(*both, strict=True)):
            expected = 1 - balanced_accuracy_score(labels, predicted)
            assert last[f"{name}_balanced_error"].iloc[repeat] == pytest.approx(expected)
            rows = recalls[(recalls["set"] == name) & (recalls["repeat"] == repeat)]
            present, sizes = np.unique(labels, return_counts=True)
            assert rows[["class", "samples"]].to_numpy().T.tolist() == [[*present], [*sizes]]
            expected = recall_score(labels, predicted, labels=present, average=None)
            assert rows["recall"].tolist() == pytest.approx(expected)

    sweep = Sweep(tmp_path)
    assert {"val_balanced_error", "test_balanced_error"} <= set(headline(sweep))
    [table] = [s.tables["recalls"] for s in Report(sweep).shown_in("page") if "recalls" in s.tables]
    sizes = np.bincount(solver.data.sets["train"].targets.ravel(), minlength=12)
    shown = [int(name.removeprefix("class ")) for name in table.columns[1:]]
    assert sizes[shown].tolist() == sorted(sizes)[:10]
    rarest = recalls[(recalls["set"] == "test") & (recalls["class"] == shown[0])]
    assert table.iloc[0, 1] == f"{rarest['recall'].mean():.3f}"


def test_classes_count_as_imbalanced_by_the_samples_that_are_used():
    assert not is_imbalanced(Replicas(blobs(n=1000, classes=10), Split(classes=[4, 9])))
    labels = np.repeat([0, 1, 0, 1, 0, 1], [90, 10, 20, 20, 200, 200])
    roles = np.repeat(list(Role), [100, 40, 400])
    source = replace(blobs(n=540, classes=2), targets=labels, roles=roles, examined=True)
    assert is_imbalanced(Replicas(source, Split()))


def test_balanced_classes_keep_it_out_of_the_tables_and_a_regression_has_none(tmp_path):
    assert "test_balanced_error" in run(solver_for(), tmp_path / "classes", K=1)
    assert "test_balanced_error" not in headline(Sweep(tmp_path / "classes"))
    assert "test_balanced_error" not in run(solver_for(regression_replicas()), tmp_path / "r", K=1)
    assert not (tmp_path / "r/recalls.csv").exists()


def test_the_interval_of_a_balanced_error_covers_the_truth():
    """A fixed classifier errs on 5% of a common class, and on 40% of one that has 10% of rows."""
    rng, n, trials = np.random.default_rng(0), 300, 400
    source = replace(blobs(2 * n + 1, classes=2), roles=np.repeat([0, 1, 2], [1, n, n]))
    data = Replicas(source, Split(), repeats=2)
    shared, rows, covered = SharedRows(data), data.sets["test"].rows, 0
    for _ in range(trials):
        labels = (rng.random(2 * n + 1) < 0.1).astype(int)
        wrong = rng.random(2 * n + 1) < np.array([0.05, 0.4])[labels]
        data.sets["test"].targets[:] = labels[rows]
        mean = balanced_error(data, "test", torch.tensor(wrong[rows]).double())
        value = estimate(mean.value.numpy(), shared.errors({"e": mean}, np.ones(2, bool))["e"])
        covered += abs(value.mean - 0.225) <= value.interval
    assert 0.91 < covered / trials < 0.98


def test_the_weights_scores_are_about_redrawn_labels_and_those_of_scikit_learn():
    solver = solver_for(replicas(n_train=100, noise=0.5, repeats=2, orders=2), T=10)
    last, data = final(solver, 3), solver.data
    redrawn, wrong = data.sets["train"].redrawn, data.wrong_labels()
    assert (redrawn.sum(axis=1) == 50).all() and (redrawn >= wrong).all() and wrong.sum() < 90
    kept = (solver.original()["x"]["logits"] >= 0).numpy()
    expected = [
        precision_recall_fscore_support(~redrawn[group // 2], kept[group], average="binary")[:3]
        for group in range(4)
    ]
    measured = last[["weight_precision", "weight_recall", "weight_f1"]]
    np.testing.assert_allclose(measured, np.reshape(expected, (2, 2, 3)).mean(axis=1))


def rare_class():
    """Two classes that overlap, at 99 to 1."""
    rng, labels = np.random.default_rng(0), (np.arange(3000) % 100 == 0).astype(int)
    return Samples(rng.normal(size=(3000, 4)) + 0.7 * labels[:, None], labels, ["common", "rare"])


def test_a_run_that_ends_by_guessing_says_so(tmp_path):
    def data():
        return Replicas(rare_class(), Split(n_train=1500, n_val=1000, n_test=400))

    inner = Level(lr=0.2, batch_size=64)
    for problem in Reweighting(mlp()), WeightNet(mlp(), hidden=5):
        solver = solver_for(data(), problem, T=25, inner=inner)
        folder = tmp_path / type(problem).__name__
        with pytest.warns(UserWarning, match=r"guessing.*inverse_frequency"):
            last = run(solver, folder, K=4).iloc[-1]
        assert last["val_balanced_error"] == 0.5 and last["val_error"] < 0.02
        assert "guessing" in summary_of(folder)["warnings"][0]
    cured = Baseline(Reweighting(mlp()), data(), T=100, inner=inner, kind="inverse_frequency")
    run(cured, tmp_path / "cured", K=1)
    run(solver_for(data(), inner=inner), tmp_path / "trial", K=1)
    assert summary_of(tmp_path / "cured")["warnings"] == []
    assert summary_of(tmp_path / "trial")["warnings"] == []
    [finding] = findings_of(tmp_path, "guessing")
    assert len(finding.numbers["jobs"]) == 2


def test_guessing_is_judged_without_the_test_set_and_without_diverged_repeats():
    guess, good, one_class = [[90, 10], [0, 10]], [[90, 10], [5, 2]], [[100, 0], [0, 0]]

    def judged(healthy=(True,), **sets):
        counts = {on: torch.tensor(each).double().transpose(0, 1) for on, each in sets.items()}
        return guesses(counts, np.array(healthy))

    assert judged(val=[guess], test=[good]) and not judged(val=[good], test=[guess])
    assert judged(val=[good], heldout=[guess]) and judged(val=[one_class], test=[guess])
    assert judged((True, False), val=[guess, good]) and not judged((False,), val=[guess])
