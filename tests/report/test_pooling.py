from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bistable import Sweep
from bistable.report.series import series
from bistable.tracking.run import WandbRun
from tests.stored_runs import findings_of, noisy, write_bounds, write_run
from tests.support import QUIET, SMALL

pytestmark = pytest.mark.filterwarnings("ignore:.*(These jobs|Each seed|differs? between jobs)")


def by_hand(values):
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return pytest.approx(((high + low) / 2, (high - low) / 2))


@pytest.mark.slow
def test_more_seeds_add_repeats_to_a_finished_sweep(bistable, monkeypatch):
    sent = {}
    monkeypatch.setattr(WandbRun, "log_files", lambda _, pictures, tables: sent.update(tables))
    sweep = ["-m", *SMALL, "T=1,2", "K=2", "hydra.sweep.dir=out"]
    bistable(*sweep, "report=false")
    refusal = bistable(*sweep, "repeats=6", fails=True)
    assert "repeats=2" in refusal.err and "'seed=range(4)' pool=seed" in refusal.err
    outcome = bistable(*sweep, "seed=range(3)", "pool=seed")
    assert "6 repeats" in outcome.out and "Warning" not in outcome.err

    final = {}
    for T in 1, 2:
        files = [f"out/T={T}{seed}/metrics.csv" for seed in ("", ",seed=1", ",seed=2")]
        final[T] = pd.concat(map(pd.read_csv, files)).query("k == 2")["test_loss"].to_numpy()
    results = pd.read_csv("out/results.csv")
    assert results["job"].tolist() == ["T=1,seed=0-2", "T=2,seed=0-2"]
    for row in results.itertuples():
        assert (row.test_loss, row.test_loss_interval) == by_hand(final[row.T])
    [row] = pd.read_csv("out/comparisons.csv").query("metric == 'test_loss'").itertuples()
    assert (row.difference, row.interval) == by_hand(final[2] - final[1])
    assert sent["results"]["repeats_used"].tolist() == [6, 6]


def test_seeds_of_generated_data_are_pooled(bistable):
    sweep = ["-m", *QUIET, "problem=convex", "repeats=2", "K=1", "T=1", "seed=0,1", "pool=seed"]
    outcome = bistable(*sweep, "hydra.sweep.dir=out")
    assert [run.repeats for run in Sweep("out").runs] == [4]
    assert "4 repeats" in outcome.out and "Warning" not in outcome.err


@pytest.mark.slow
def test_pairs_follow_the_seed_and_not_the_place(tabulate, tmp_path):
    columns = {}
    for T, seed in (1, 0), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3):
        columns[T, seed] = noisy([T, seed])
        write_run(tmp_path / f"{T}-{seed}", columns[T, seed], T=T, seed=seed)
    tabulate(tmp_path, "--pool", "seed")
    [row] = pd.read_csv("comparisons.csv").query("metric == 'swap_gap'").itertuples()
    shared = [
        columns[2, seed]["swap_gap"][-1] - columns[1, seed]["swap_gap"][-1] for seed in (1, 2)
    ]
    assert row.repeats == 6 and (row.difference, row.interval) == by_hand(np.ravel(shared))
    points = next(series(Sweep(tmp_path, pool=True), "k", "gap")).band()
    middle = np.ravel([columns[1, seed]["gap"][1] for seed in range(3)])
    assert (points["mean"][1], points["interval"][1]) == by_hand(middle)


@pytest.mark.parametrize(
    "summary, steps, said",
    [
        ({"code": {"mine.Net": "edited"}}, None, "differ in their code"),
        ({"fingerprint": "other"}, None, "differ in their data"),
        ({"stopped_early": True}, [0, 1, 2], "differ in their length"),
        ({"status": "interrupted"}, [0, 1, 2], "have not finished"),
        ({"status": "failed"}, None, "have not finished"),
    ],
)
def test_unlike_jobs_are_not_pooled(tmp_path, summary, steps, said):
    for seed in 0, 1:
        write_run(tmp_path / str(seed), {"test_loss": 1}, seed=seed, pool="seed")
    write_run(tmp_path / "2", {"test_loss": 100}, summary, steps, seed=2, pool="seed")
    sweep = Sweep(tmp_path)
    result = sweep.runs[0].results["test_loss"]
    assert (result.mean, result.n) == (1, 6) and said in " ".join(sweep.cautions)
    assert len([job for run in sweep.runs for job in run.jobs]) == 3


def test_a_copy_of_a_job_adds_no_repeats(tmp_path):
    for name, seed in ("a", 0), ("copy", 0), ("b", 1):
        write_run(tmp_path / name, seed=seed)
    sweep = Sweep(tmp_path, pool=True)
    assert [run.repeats for run in sweep.runs] == [6] and "no repeats: copy" in sweep.cautions[0]


def test_a_seed_that_diverged_counts_as_diverged_repeats(report, tmp_path):
    write_run(tmp_path / "0", {"diverged": [[0], [1]]}, {"status": "diverged"}, [0, 5], seed=0)
    write_run(tmp_path / "1", {"test_loss": [1, 2, 3]}, seed=1)
    assert "3 of 6 diverged" in report(tmp_path, "--pool", "seed").out
    [row] = pd.read_csv("results.csv").itertuples()
    assert (row.k, row.repeats_used, row.repeats_diverged, row.test_loss) == (10, 3, 3, 2)


def test_a_seed_that_holds_out_other_samples_is_pooled_with_a_warning(tmp_path):
    for seed in 0, 1:
        source = {"_target_": "a.reader", "val": None, "seed": seed}
        write_run(
            tmp_path / str(seed), None, {"fingerprint": str(seed)}, seed=seed, data__source=source
        )
    sweep = Sweep(tmp_path, pool=True)
    assert [run.repeats for run in sweep.runs] == [6] and "not checked" in sweep.cautions[0]


@pytest.mark.slow
def test_pooling_does_not_hide_a_failed_bound(tabulate, tmp_path):
    for seed in 0, 1:
        write_run(tmp_path / str(seed), noisy(seed), seed=seed, pool="seed")
        write_bounds(tmp_path / str(seed), theorem1_I=not seed)
    [bounds] = findings_of(tmp_path, "bounds")
    assert bounds.numbers["failures"] == [("theorem1_I", "seed = 1")]
    assert bounds.detail in tabulate(tmp_path).out
    tabulate(tmp_path, "--pool", "none")
    assert pd.read_csv(Path("results.csv"))["seed"].tolist() == [0, 1]
