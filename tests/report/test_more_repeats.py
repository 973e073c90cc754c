"""How many repeats an inconclusive verdict is said to need, and the command that adds them."""

import math
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bistable import Sweep
from bistable.plugins.cleaning.verdict import Contest
from bistable.report import more_repeats
from bistable.report.contents import Report
from bistable.report.needs import Need, need_of
from bistable.report.section import Finding
from bistable.statistics.intervals import estimate, holm_levels
from bistable.statistics.power import LADDER, repeats_needed
from bistable.statistics.row_error import RowError
from tests.stored_runs import findings_of, write_run
from tests.support import TINY

# Five values with the mean 0 and the standard deviation 1.
SPREAD = np.array([-2, -1, 0, 1, 2]) / 2.5**0.5


@pytest.mark.parametrize(("size", "level"), [(1.7, 0.005), (0.5, 0.05), (0.25, 0.001)])
def test_the_repeats_are_the_first_that_give_a_power_of_four_fifths(size, level):
    def power(n):
        return stats.nct.sf(stats.t.isf(level / 2, n - 1), n - 1, size * n**0.5)

    needed = repeats_needed(estimate(3 - size + SPREAD), 3, level)
    assert power(LADDER[needed > LADDER][-1]) < 0.81 and power(needed) > 0.79


def test_more_repeats_do_not_shrink_the_noise_of_the_rows():
    """The variance is 1/n + v. With many rows, (1.96 + 0.84)² times that must be at most 0.5²."""
    for v, least in (0.0, 32), (0.02, 85):
        needed = repeats_needed(estimate(0.5 + SPREAD, RowError(v, 10_000)), 0, 0.05)
        assert needed == LADDER[least <= LADDER][0]
    assert need_of(estimate(0.5 + SPREAD, RowError(0.04, 10_000)), 0, 0.05) == Need(
        math.inf, "rows"
    )


def test_tests_without_an_estimate_of_their_noise():
    assert need_of(estimate([1.0]), 0, 0.05) == Need(5, "minimum")
    assert need_of(estimate(SPREAD), 0, 0.05, fewest=50) == Need(50, "minimum")
    assert need_of(estimate(SPREAD), 0, 0.05) == Need(math.inf)
    for unknown in estimate([1.0, 1.0]), estimate([]), replace(estimate(1 + SPREAD), lacks="rows"):
        assert math.isnan(need_of(unknown, 0, 0.05).repeats)


def test_undecided_tests_share_what_is_left_of_the_level():
    assert holm_levels([0.001, 0.3, 0.2]) == [pytest.approx([0.05 / 3, 0.025, 0.025])]


def test_the_samples_that_cleaning_needs_give_the_sign_test_its_power():
    factor = Contest(tested=200, right=150, gained=12, lost=8).samples_needed / 200
    n = round(20 * factor)
    assert 0.75 < stats.binom.sf(stats.binom.isf(0.0125, n, 0.5), n, 0.6) < 0.85


def test_every_outlet_says_what_an_inconclusive_claim_needs(tabulate, tmp_path):
    """The claim shares the level with one other family, and 12 repeats have the power 0.85."""
    for K, gap in (10, 0), (20, 1.1 + SPREAD):
        write_run(tmp_path / str(K), {"swap_gap": gap, "val_loss": K * SPREAD}, K=K, repeats=5)
    printed, [claim] = tabulate(tmp_path).out, findings_of(tmp_path, "claim")
    assert (claim.tone, claim.numbers["repeats_needed"]) == ("inconclusive", [12])
    assert "12 repeats" in claim.detail and claim.detail in printed
    needed = pd.read_csv("comparisons.csv").set_index("metric")["repeats_needed"]
    assert (needed["swap_gap"], needed["val_loss"]) == (12, math.inf)
    verdicts = Report(Sweep(tmp_path)).verdicts
    assert verdicts.table(verdicts.claims)["repeats needed"].tolist() == ["about 12"]
    [advice] = findings_of(tmp_path, "more_repeats")
    assert advice.numbers["repeats"] == 12 and str(tmp_path) not in Path("report.html").read_text()


def test_a_report_without_inconclusive_verdicts_asks_for_no_repeats(tmp_path):
    for K, gap in (10, 0), (20, 9 + SPREAD):
        write_run(tmp_path / str(K), {"swap_gap": gap}, K=K, repeats=5)
    assert not findings_of(tmp_path, "more_repeats")


def test_a_bound_needs_its_repeats_in_one_job(tmp_path):
    write_run(tmp_path / "a")
    (tmp_path / "a/bounds.csv").write_text(
        "name,measured,interval,bound,holds,constants,metric\n"
        "mine,0.5,0.6,1.0,True,exact,swap_gap\n"
        "loose,0.5,0.01,6172.8,True,exact,swap_gap\n"
    )
    [bounds], [advice] = (findings_of(tmp_path, kind) for kind in ("bounds", "more_repeats"))
    [needed] = bounds.numbers["repeats_needed"]
    assert f"repeats={needed}" in advice.detail and "seed" not in advice.detail
    verdicts = Report(Sweep(tmp_path)).verdicts
    assert verdicts.table(verdicts.asked_by["bounds"])["looser by"][1] == "12,000×"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launch", "pools", "result", "repeats"),
    [
        ("-m T=1,2 hydra.sweep.dir=\\'a,b\\'", True, "a,b", [6, 6]),
        ("-m T=1,2 seed=3,5 pool=seed hydra.sweep.dir=out", True, "out", [6, 6]),
        ("-m T=1,2 hydra.sweep.dir=out", False, "out", [2, 2, 5, 5]),
        ("-m T=1 inner.lr=0.01,0.1 tune=[inner.lr] hydra.sweep.dir=out", True, "out", [6]),
        ("T=1 hydra.run.dir=\\'a,b\\'", True, "a,b-5-repeats", [5]),
    ],
)
def test_the_command_adds_the_repeats(bistable, launch, pools, result, repeats):
    bistable(*TINY, "K=1", *shlex.split(launch))
    [folder] = [path.relative_to(Path.cwd()) for path in Path.cwd().iterdir()]
    asking = Finding("mine", "", numbers={"repeats_needed": [5], "pooling_helps": pools})
    [advice] = more_repeats.sections(Sweep(folder), [asking], [])[0].findings
    bistable(*shlex.split(advice.detail)[1:])
    assert sorted(run.repeats for run in Sweep(result).runs) == repeats
    assert advice.numbers["repeats"] == repeats[-1]
