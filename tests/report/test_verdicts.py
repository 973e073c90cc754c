import numpy as np
import pandas as pd
import pytest
from scipy import stats
from stored_runs import noisy, write_run

from bistable import Sweep
from bistable.report import product, verdicts
from bistable.runs.reading import find_runs


def test_claims_compare_the_ends_in_pairs(tmp_path):
    """Repeats differ far more than the jobs do, so only paired differences decide."""
    changes = {
        (1, 10): [0, 0, 0],
        (1, 20): [9, 9, 9],
        (1, 40): [1, -1, 0.5],
        (4, 10): [-3, -3.1, -3.2],
        (4, 40): [2, 2.1, 2.2],
    }
    for (T, K), change in changes.items():
        write_run(tmp_path / f"{T}-{K}", {"swap_gap": np.add([0, 100, 200], change)}, T=T, K=K)
    found = {
        v.comparison: (v.verdict, v.headline) for v in verdicts.claims(Sweep(find_runs(tmp_path)))
    }
    assert found == {
        "K = 10 to 40 at T = 1": ("inconclusive", False),
        "K = 10 to 40 at T = 4": ("supported", True),
        "T = 1 to 4 at K = 10": ("contradicted", False),
        "T = 1 to 4 at K = 40": ("inconclusive", True),
    }


def test_a_gap_that_falls_with_m1_supports_the_claim(tmp_path):
    for m1, gap in ((10, [5, 5.1, 5.2]), (90, [1, 1, 1])):
        write_run(tmp_path / str(m1), {"swap_gap": gap}, data__n_val=m1)
    [verdict] = verdicts.claims(Sweep(find_runs(tmp_path)))
    assert (verdict.claim, verdict.verdict) == ("The gap shrinks with m₁", "supported")


@pytest.mark.parametrize(
    "power, noise, verdict",
    [(1, 0.01, "supported"), (1.5, 0.01, "contradicted"), (1, 0.2, "inconclusive")],
)
def test_the_gap_as_a_function_of_K_times_T(tmp_path, power, noise, verdict):
    steps = [0, 10, 20, 30, 40]
    for T in 1, 2:
        by_repeat = np.array([1, 1.1, 1.2]) + noise * (T - 1) * np.array([1, -1, 0])
        gap = np.outer(steps, by_repeat) * T**power
        write_run(tmp_path / str(T), {"swap_gap": gap}, steps=steps, K=40, T=T)
    [match] = product.matches(Sweep(find_runs(tmp_path)))
    assert (match.products.tolist(), match.verdict) == ([20, 40], verdict)
    assert match.ratio.mean == pytest.approx(2 ** (power - 1))


def test_comparisons_are_paired_t_intervals(report, tmp_path):
    columns = {}
    for i, (solver, T) in enumerate((s, T) for s in ("tsgd", "ud", "Mine") for T in (1, 2)):
        columns[solver, T] = noisy(i)
        write_run(tmp_path / str(i), columns[solver, T], solver=solver, T=T)
    report(tmp_path)
    table = pd.read_csv("comparisons.csv").query("key == 'solver' and metric == 'test_loss'")
    assert len(table) == 6 and table["caveat"].isna().all()
    for row in table.itertuples():
        ends = (
            columns[name, int(row.at[-1])]["test_loss"][-1] for name in (row.value, row.baseline)
        )
        low, high = stats.ttest_rel(*ends).confidence_interval()
        assert (row.difference, row.interval) == pytest.approx(((high + low) / 2, (high - low) / 2))


def test_repeats_of_other_seeds_are_not_paired(report, tmp_path):
    write_run(tmp_path / "a", noisy(0), solver="tsgd", seed=0)
    write_run(tmp_path / "b", noisy(1), solver="ud", seed=1)
    assert "no repeats are paired" in report(tmp_path).out
    table = pd.read_csv("comparisons.csv")
    assert table["difference"].isna().all() and not table["repeats"].any()


def test_a_comparison_names_what_else_differs(report, tmp_path):
    write_run(tmp_path / "a", noisy(0), {"code": {"mine.f": "1"}}, solver="tsgd", inner__lr=0.5)
    other = {"code": {"mine.f": "2"}, "fingerprint": "other", "stopped_early": True}
    write_run(tmp_path / "b", noisy(1), other, [0, 1, 2], solver="ud", inner__lr=0.25)
    outcome = report(tmp_path)
    assert "code of mine.f differs" in outcome.err and "one data source differ" in outcome.err
    [caveat] = set(pd.read_csv("comparisons.csv")["caveat"])
    assert caveat.split("; ") == [
        "at k = 2 against k = 10",
        "mine.f was edited",
        "the samples differ, so a pair shares only its seed",
        "inner.lr is 0.25 against 0.5",
    ]
    assert "UD against TSGD" not in outcome.out
