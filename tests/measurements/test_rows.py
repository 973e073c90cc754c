"""Intervals where the repeats share their rows, against the formula on scores taken by hand."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from scipy import stats

from bistable import Evaluation, Replicas, Split, Sweep, mnist10k, run
from bistable.measurements import rows
from bistable.plugins.files.memory import from_memory
from bistable.report import tables
from bistable.report.series import series
from bistable.report.verdicts import Verdicts
from bistable.statistics.intervals import estimate, ratio
from bistable.statistics.row_error import RowError
from tests.support import ROOT, blobs, mentions, solver_for, summary_of

pytestmark = pytest.mark.filterwarnings("ignore:40 test samples are too few")
FILES = replace(blobs(120), roles=np.repeat([0, 1, 2], [50, 30, 40]))


def solver_on(source=FILES, split=None, T=1, **options):
    options = {"repeats": 3, "dtype": torch.float64} | options
    return solver_for(Replicas(source, split or Split(), **options), T=T)


def losses(solver, name, output=None):
    """(repeats, rows), with the rows in the order of the file."""
    batch = solver.data.look_up(name)
    values = solver.score(output or solver.original(), batch)["loss"].detach().numpy()
    return np.take_along_axis(values, batch.rows.argsort(axis=1), axis=1)


def held_out(solver):
    data = solver.data
    folds = np.take_along_axis(data.dealt.of, data.sets["val"].rows.argsort(axis=1), axis=1)
    each = [losses(solver, "val", solver.output_of("folds", f)) for f in range(data.folds)]
    return np.choose(folds, each)


def entangled(held):
    """The same means, with the rows 1 + 7/n times as far from them."""
    means = held.mean(axis=1, keepdims=True)
    return means + (1 + 7 / held.shape[1]) * (held - means)


def by_formula(*sets):
    """s²/R + v/n for each set, with Satterthwaite's degrees of freedom."""
    means, n = sum(each.mean(axis=1) for each in sets), min(each.shape[1] for each in sets)
    seeds = means.var(ddof=1) / len(means)
    shared = sum(each.mean(axis=0).var(ddof=1) / each.shape[1] for each in sets)
    freedom = (seeds + shared) ** 2 / (seeds**2 / (len(means) - 1) + shared**2 / (n - 1))
    return pytest.approx(stats.t.ppf(0.975, freedom) * (seeds + shared) ** 0.5, rel=1e-5)


def only(folder):
    return Sweep(folder).runs[0]


def test_means_and_gaps_have_one_interval_everywhere(tmp_path):
    run(solver := solver_on(folds=3), tmp_path, K=4)
    test, val, held = losses(solver, "test"), losses(solver, "val"), entangled(held_out(solver))
    sweep = Sweep(tmp_path)
    for metric, sets in {"test_loss": [test], "gap": [test, -val], "heldout_loss": [held]}.items():
        assert sweep.results()[f"{metric}_interval"].item() == by_formula(*sets)
        assert summary_of(tmp_path)["results"][metric]["interval"] == by_formula(*sets)
        assert next(series(sweep, "k", metric)).band()["interval"][-1] == by_formula(*sets)
        assert next(series(sweep, "K", metric)).band()["interval"][-1] == by_formula(*sets)
    understated = sweep.runs[0].difference(("heldout_loss", None), ("val_loss", None))
    assert understated.interval == by_formula(held - entangled(val))
    assert mentions(tables.basis(sweep), "95%", "seeds and rows")


def test_steps_and_jobs_are_paired_by_row(tmp_path):
    short, long = solver_on(folds=3), solver_on(folds=3)
    run(short, tmp_path / "short", K=2)
    run(long, tmp_path / "long", K=5)
    (comparison,) = Verdicts(Sweep(tmp_path)).comparisons
    change = losses(long, "test") - losses(short, "test")
    assert comparison.differences["test_loss"].interval == by_formula(change)
    for earlier in 2, [2, 2, 2]:
        found = only(tmp_path / "long").difference(("heldout_loss", 5), ("heldout_loss", earlier))
        assert found.interval == by_formula(entangled(held_out(long) - held_out(short)))
    own = only(tmp_path / "long").estimate("test_loss", [2, 5, 5])
    ends = [losses(solver, "test").mean(axis=1) for solver in (short, long)]
    assert own.mean == pytest.approx(np.mean([ends[0][0], *ends[1][1:]]))


def test_one_repeat_has_the_rows_interval_and_no_verdict(tmp_path):
    run(solver_on(repeats=1), tmp_path / "short", K=1)
    run(solver := solver_on(repeats=1), tmp_path / "long", K=30)
    value, test = only(tmp_path / "long").results["test_loss"], losses(solver, "test")[0]
    assert value.mean + value.interval == pytest.approx(
        stats.ttest_1samp(test, 0).confidence_interval().high
    )
    verdicts = Verdicts(sweep := Sweep(tmp_path))
    change = verdicts.comparisons[0].differences["test_loss"]
    assert change.excludes_zero and verdicts.of(change) == "inconclusive"
    assert "rows alone" in tables.basis(sweep)


def test_pooled_seeds_do_not_shrink_the_rows_error(tmp_path):
    solvers = {K: [solver_on(repeats=2, seed=seed) for seed in (0, 1)] for K in (1, 4)}
    for K, both in solvers.items():
        for seed, solver in enumerate(both):
            run(solver, tmp_path / f"{K}-{seed}", K=K)
    before, after = (np.concatenate([losses(s, "test") for s in both]) for both in solvers.values())
    sweep = Sweep(tmp_path, pool=True)
    assert sweep.longest().results["test_loss"].interval == by_formula(after)
    change = Verdicts(sweep).comparisons[0].differences["test_loss"]
    assert change.interval == by_formula(after - before)
    band = next(series(sweep, "k", "test_loss")).band()["interval"]
    assert band[-1] == by_formula(after)
    assert band[0] == pytest.approx(sweep.longest().estimate("test_loss", 0).interval)


@pytest.mark.parametrize("repeats", [2, 40])
@pytest.mark.parametrize("roles", [None, np.repeat([0, 1, 2], [20, 20, 400])])
def test_sets_drawn_anew_from_a_pool_add_the_error_of_the_whole_pool(roles, repeats):
    """Where a row's score is a fixed number, that is their variance over the size of the pool."""
    pool, split = replace(blobs(440), roles=roles), Split(n_train=10, n_val=10, n_test=100)
    data, scores = Replicas(pool, split, repeats=repeats), np.random.default_rng(0).normal(size=440)
    mean = rows.Mean.over("test", torch.from_numpy(scores[data.sets["test"].rows]))
    error = rows.SharedRows(data).errors({"loss": mean}, np.ones(repeats, bool))["loss"]
    own = scores if roles is None else scores[40:]
    assert error.variance == pytest.approx(own.var() / len(own), rel=0.2)


def test_a_large_set_is_kept_in_bounded_space_and_diverged_repeats_are_left_out():
    pool = replace(blobs(30_020), roles=np.repeat([0, 1, 2], [10, 10, 30_000]))
    data = Replicas(pool, Split(), repeats=2)
    scores = np.linspace(0, 1, 30_020)[data.sets["test"].rows] * [[1], [np.nan]]
    mean = rows.Mean.over("test", torch.from_numpy(scores))
    error = rows.SharedRows(data).errors({"loss": mean}, np.array([True, False]))["loss"]
    assert len(error.parts) == 20 + rows.PLACES
    assert error.variance == pytest.approx(1 / 12 / 30_000, rel=0.1)


def test_the_rows_of_a_document_count_as_one():
    documents, rng = np.arange(120) // 5, np.random.default_rng(0)
    data = Replicas(replace(FILES, fields={"document": documents}), Split())
    by_row = rng.normal(size=24)[documents] + 0.1 * rng.normal(size=120)
    mean = rows.Mean.over("test", torch.from_numpy(by_row[data.sets["test"].rows]))
    error = rows.SharedRows(data).errors({"loss": mean}, np.array([True]))["loss"]
    value = estimate(mean.value.numpy(), error)
    expected = stats.ttest_1samp(by_row[80:].reshape(8, 5).mean(axis=1), 0)
    assert value.mean + value.interval == pytest.approx(expected.confidence_interval().high)
    assert value.p_value() == pytest.approx(expected.pvalue)


def test_a_file_that_has_each_row_three_times_is_no_more_certain(tmp_path):
    inputs, labels = FILES.inputs, FILES.targets
    trusted = np.tile(inputs[50:80], (3, 1)), np.tile(labels[50:80], 3)
    run(solver := solver_on(from_memory(inputs[:50], labels[:50], trusted), folds=3), tmp_path, K=4)
    results = only(tmp_path).results
    assert results["val_loss"].interval == by_formula(losses(solver, "val")[:, :30])
    assert results["heldout_loss"].interval == by_formula(entangled(held_out(solver)[:, :30]))


def test_claims_about_the_gap_are_not_decided_without_the_rows(tmp_path):
    for T in 1, 2:
        run(solver_on(swap=True, neighbours=2, T=T), tmp_path / str(T), K=4, eval_every=1)
    verdicts = Verdicts(Sweep(tmp_path))
    assert all(each.estimate.freedom > 2 for each in verdicts.agreements) and verdicts.agreements
    for job in tmp_path.iterdir():
        (job / "rows.npz").unlink()
        shutil.rmtree(job / "checkpoints")
    with pytest.warns(UserWarning, match=r"rows.*seeds"):
        verdicts = Verdicts(Sweep(tmp_path))
    (comparison,) = verdicts.comparisons
    asked = [*verdicts.claims, *verdicts.matches, *verdicts.agreements]
    assert set(map(verdicts.of, [*asked, comparison.differences["gap"]])) == {"inconclusive"}
    assert mentions(comparison.caveat, "rows", "seeds")


def test_a_ratio_has_the_delta_methods_interval_over_rows():
    rng = np.random.default_rng(0)
    below = 1 + 0.3 * rng.normal(size=50)
    above = 2 * below + 0.1 * rng.normal(size=50)
    parts = [(each - each.mean()) / (50 * 49) ** 0.5 for each in (above, below)]
    errors = tuple(RowError(each @ each, 50, parts=each) for each in parts)
    found = ratio(above.mean(keepdims=True), below.mean(keepdims=True), errors)
    resampled = [above[i].mean() / below[i].mean() for i in rng.integers(50, size=(4000, 50))]
    assert found.interval == pytest.approx(stats.t.ppf(0.975, 49) * np.std(resampled), rel=0.06)


def test_built_in_data_keep_their_intervals():
    solver = solver_on(mnist10k(), Split(n_train=10, n_val=10, n_test=10))
    (evaluation := Evaluation()).measure(solver)
    assert evaluation.rows.error("test_loss", 0) is None and evaluation.state_dict()["rows"] is None


def test_the_rows_survive_an_interruption_and_the_loss_of_their_file(tmp_path):
    def crash(trainer, solver, *_):
        if solver.k == 3 and not (tmp_path / "mended").exists():
            raise RuntimeError("power cut")

    whole, cut = tmp_path / "whole", tmp_path / "cut"
    run(solver_on(swap=True), whole, K=5, eval_every=2)
    with pytest.raises(RuntimeError, match="power cut"):
        callbacks = [LambdaCallback(on_train_batch_end=crash)]
        run(solver_on(swap=True), cut, K=5, eval_every=2, callbacks=callbacks)
    (tmp_path / "mended").touch()
    run(solver_on(swap=True), cut, K=5, eval_every=2, callbacks=callbacks)
    stored = (whole / "rows.npz").read_bytes()
    assert (cut / "rows.npz").read_bytes() == stored
    for damage in b"", stored[:200]:
        (cut / "rows.npz").write_bytes(damage)
        assert only(cut).results == only(whole).results  # from the checkpoint's copy
        assert (cut / "rows.npz").read_bytes() == damage  # reading writes nothing


@pytest.mark.slow
def test_a_longer_job_that_continues_a_shorter_one_has_the_same_rows(bistable):
    examples = ROOT / "examples"
    files = f"data.train={examples / 'train.csv'}", f"data.val={examples / 'trusted.csv'}"
    files += "data.label=species", "data.id=tag"
    common = "data=table", *files, "model=linear", "repeats=2", "eval_every=2", "logger=none"
    bistable("-m", *common, "report=false", "K=3,6", "hydra.sweep.dir=both")
    bistable(*common, "report=false", "K=6", "hydra.run.dir=alone")
    assert summary_of("both/K=6")["continued_from"] == "K=3"
    with np.load("both/K=6/rows.npz") as continued, np.load("alone/rows.npz") as alone:
        np.testing.assert_equal(dict(continued), dict(alone))


def test_an_earlier_releases_folder_says_what_it_covers_and_decides_nothing(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format2/table", tmp_path / "old")
    sweep = Sweep(tmp_path / "old")
    value, table = sweep.runs[0].results["test_loss"], pd.read_csv(tmp_path / "old/metrics.csv")
    assert value.interval == pytest.approx(estimate(table["test_loss"][-2:]).interval)
    assert value.mean > value.interval and not value.excludes_zero and np.isnan(value.p_value())
    assert "seeds alone" in tables.basis(sweep)
    assert sweep.results()["intervals_lack"].item() == "rows"
