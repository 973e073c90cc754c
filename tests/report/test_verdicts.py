import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bistable import Sweep
from bistable.report.contents import Report
from bistable.report.tables import MAIN
from bistable.report.verdicts import CLAIMS, Verdicts
from tests.stored_runs import findings_of, noisy, write_run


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
    verdicts = Verdicts(Sweep(tmp_path))
    found = {q.cells["from"]: (verdicts.of(q), q in verdicts.headlines) for q in verdicts.claims}
    assert found == {
        "K = 10 to 40 at T = 1": ("inconclusive", False),
        "K = 10 to 40 at T = 4": ("supported", True),
        "T = 1 to 4 at K = 10": ("contradicted", False),
        "T = 1 to 4 at K = 40": ("inconclusive", True),
    }


def test_a_gap_that_falls_with_m1_supports_the_claim(tmp_path):
    for m1, gap in ((10, [5, 5.1, 5.2]), (90, [1, 1, 1])):
        write_run(tmp_path / str(m1), {"swap_gap": gap}, data__n_val=m1)
    [claim] = findings_of(tmp_path, "claim")
    assert claim.tone == "supported" and claim.numbers["change"].mean == pytest.approx(-4.1)
    assert (
        claim.numbers["claim"] == CLAIMS["data.n_val"][0] and claim.numbers["claim"] in claim.text
    )


@pytest.mark.parametrize(
    "ratio, interval, verdict",
    [
        (1.03, 0.02, "supported"),
        (1.12, 0.1, "supported"),
        (1.2, 0.1, "inconclusive"),
        (1, 0.5, "inconclusive"),
        (1, 0, "inconclusive"),
        (1.5, 0.1, "contradicted"),
        (0.6, 0.05, "contradicted"),
    ],
)
def test_K_times_T_is_judged_by_equivalence_alone(tmp_path, ratio, interval, verdict):
    steps, noise = [0, 10, 20, 30, 40], np.resize([1, -1], 10)
    noise = noise * interval / stats.ttest_1samp(noise, 0).confidence_interval().high
    for T, factor in (1, 1), (2, ratio + noise):
        gap = np.outer(steps, 1 + np.arange(10) // 2 / 1000) * T * factor
        write_run(tmp_path / str(T), {"swap_gap": gap}, steps=steps, K=40, T=T, repeats=10)
    verdicts = Verdicts(Sweep(tmp_path))
    [match] = verdicts.matches
    assert (match.cells["K·T"], verdicts.of(match)) == ("20 to 40 (2 values)", verdict)
    assert (match.estimate.mean, match.estimate.interval) == pytest.approx((ratio, interval), 1e-3)


@pytest.mark.parametrize(("K", "tests"), [(20, 1), (40, 0)])
def test_under_a_schedule_K_times_T_compares_equally_long_jobs_alone(tmp_path, K, tests):
    for T, length in (1, 40), (2, K):
        summary = {"schedule_depends_on_K": True}
        write_run(tmp_path / str(T), noisy(T), summary, K=length, T=T)
    assert len(Verdicts(Sweep(tmp_path)).matches) == tests


def test_one_lucky_setting_in_twenty_supports_nothing(tmp_path):
    for seed in range(20):
        change = np.array([-1, 0, 1]) + (3 if seed == 7 else 0)  # 3.0 ± 2.5
        for K, gap in (10, 0), (20, change):
            write_run(tmp_path / f"{seed}-{K}", {"swap_gap": gap}, K=K, note=seed)
    [claim] = findings_of(tmp_path, "claim")
    assert (claim.tone, claim.numbers["counts"]) == ("inconclusive", {"inconclusive": 20})


def test_equal_differences_get_no_interval_and_no_verdict(tabulate, tmp_path):
    """One more error in each repeat, which float32 does not quite make equal."""
    for solver, errors in ("tsgd", [260, 840]), ("ud", [261, 841]):
        share = (np.float32(errors) / 1000).astype(float)
        write_run(tmp_path / solver, {"test_loss": share}, solver=solver, repeats=2)
    outcome = tabulate(tmp_path, "--panels", "test_loss")
    [contrast] = findings_of(tmp_path, "contrast")
    change = contrast.numbers["changes"]["test_loss"]
    assert (str(change), change.n, change.has_interval) == ("0.001", 2, False)
    assert contrast.detail in outcome.out and "0.001" in contrast.detail
    table = pd.read_csv("comparisons.csv")
    assert set(table["verdict"]) == {"inconclusive"} and table["interval"].isna().all()
    assert 'class="clear"' not in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("measured", "interval", "stored", "verdict"),
    [
        (5, 11, True, "inconclusive"),
        (0.5, 0.6, True, "inconclusive"),
        (0.5, 0, True, "inconclusive"),
        (0.5, 0.2, True, "holds"),
        (5, 1, False, "FAILS"),
        (5, 1, True, "inconclusive"),  # paired with a noisy bound, it did not fail
    ],
)
def test_bounds_of_earlier_releases_are_judged_again(tmp_path, measured, interval, stored, verdict):
    write_run(tmp_path / "a")
    (tmp_path / "a/bounds.csv").write_text(
        "name,measured,interval,bound,holds,constants,metric\n"
        f"mine,{measured},{interval},1.0,{stored},exact,swap_gap\n"
    )
    verdicts = Verdicts(Sweep(tmp_path))
    assert verdicts.table(verdicts.asked_by["bounds"])["verdict"].tolist() == [verdict]
    [finding] = findings_of(tmp_path, "bounds")
    counted = {"holds": "hold", "FAILS": "fail"}.get(verdict, verdict)
    assert (
        finding.numbers.items()
        >= ({"hold": 0, "fail": 0, "inconclusive": 0} | {counted: 1}).items()
    )
    assert (finding.tone == "supported") == (verdict == "holds")


def test_rounding_fails_no_bound_that_an_earlier_release_let_hold(tmp_path):
    write_run(tmp_path / "a")
    for repeats in range(2, 12):
        (tmp_path / "a/bounds.csv").write_text(
            "name,measured,interval,bound,holds,constants,metric,repeats\n"
            f"mine,5,1,1.0,True,exact,swap_gap,{repeats}\n"
        )
        verdicts = Verdicts(Sweep(tmp_path))
        assert list(map(verdicts.of, verdicts.asked_by["bounds"])) == ["inconclusive"], repeats


@pytest.mark.parametrize(("neighbours", "verdict"), [(2, "inconclusive"), (40, "lower")])
def test_a_few_neighbours_may_have_missed_the_samples_that_hold_the_gap(
    tmp_path, neighbours, verdict
):
    gaps = {
        "swap_gap": [1.6, 1.7, 1.8],
        "gap": [1.7, 1.5, 1.9],
        "replace_one_gap": [0.2, 0.35, 0.4],
    }
    write_run(tmp_path / "a", gaps, stability__neighbours=neighbours)
    verdicts = Verdicts(Sweep(tmp_path))
    assert list(map(verdicts.of, verdicts.agreements)) == [verdict, "no clear difference"]


def test_comparisons_are_paired_t_intervals(tabulate, tmp_path):
    columns = {}
    for i, (solver, T) in enumerate((s, T) for s in ("tsgd", "ud", "Mine") for T in (1, 2)):
        columns[solver, T] = noisy(i)
        write_run(tmp_path / str(i), columns[solver, T], solver=solver, T=T)
    tabulate(tmp_path)
    table = pd.read_csv("comparisons.csv").query("key == 'solver' and metric == 'test_loss'")
    assert len(table) == 6 and table["caveat"].isna().all()
    for row in table.itertuples():
        ends = (
            columns[name, int(row.at[-1])]["test_loss"][-1] for name in (row.value, row.baseline)
        )
        low, high = stats.ttest_rel(*ends).confidence_interval()
        assert (row.difference, row.interval) == pytest.approx(((high + low) / 2, (high - low) / 2))


def test_repeats_of_other_seeds_are_not_paired(tabulate, tmp_path):
    write_run(tmp_path / "a", noisy(0), solver="tsgd", seed=0)
    write_run(tmp_path / "b", noisy(1), solver="ud", seed=1)
    printed, table = tabulate(tmp_path).out, pd.read_csv("comparisons.csv")
    [caveat] = set(table["caveat"])
    assert "seeds differ" in caveat and caveat in printed
    assert table["difference"].isna().all() and not table["repeats"].any()


def test_a_comparison_names_what_else_differs(tabulate, tmp_path):
    write_run(tmp_path / "a", noisy(0), {"code": {"mine.f": "1"}}, solver="tsgd", inner__lr=0.5)
    other = {"code": {"mine.f": "2"}, "fingerprint": "other", "stopped_early": True}
    write_run(tmp_path / "b", noisy(1), other, [0, 1, 2], solver="ud", inner__lr=0.25)
    outcome = tabulate(tmp_path)
    assert "code of mine.f differs" in outcome.err and "one data source differ" in outcome.err
    [caveat] = set(pd.read_csv("comparisons.csv")["caveat"])
    steps, code, samples, setting = caveat.split("; ")
    assert re.search(r"\b2\b.*UD.*\b10\b.*TSGD", steps) and "mine.f" in code
    assert "samples differ" in samples and re.search(r"inner.lr.*0.25.*UD.*0.5.*TSGD", setting)
    assert not findings_of(tmp_path, "contrast") and "UD against TSGD" not in outcome.out


def test_a_key_that_one_job_lacks_is_not_called_None(tmp_path):
    write_run(tmp_path / "a", noisy(0), solver="tsgd")
    write_run(tmp_path / "b", noisy(1), solver="ud", note="mine", inner__clip=1.0)
    [pair] = Verdicts(Sweep(tmp_path)).comparisons
    assert re.search("note.*mine.*not set", pair.caveat) and "None" not in pair.caveat
    assert re.search("inner.clip.*1.0.*null", pair.caveat)


def test_differences_in_a_smaller_family_are_marked_and_explained(tmp_path):
    """Both changes are 1.00 ± 0.41, which decides the paper's claim but not one of many tests."""
    change = 1 + 0.165 * np.array([-1, 0, 1])
    for K, gap in (10, 0), (20, change):
        write_run(tmp_path / str(K), noisy(K) | {"swap_gap": gap, "gap": 2 * gap}, K=K)
    [section] = [each for each in Report(Sweep(tmp_path)).sections if "K" in each.tables]
    row = section.tables["K"].iloc[0]
    claimed, other = row["generalization gap by twins"], row["test − validation loss"]
    assert (claimed.tone, other.tone) == ("clear", "")
    assert MAIN in claimed.text and MAIN not in other.text and MAIN in section.notes[-1]
