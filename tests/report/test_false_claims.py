"""Whole reports on simulated sweeps, in which every verdict that could be false is at its edge."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bistable import Sweep
from bistable.report.verdicts import MARGIN, Verdicts
from bistable.runs.reading import Run
from bistable.statistics.intervals import estimate
from tests.stored_runs import write_bounds, write_run

STEPS, BOUND = [0, 10, 20], 1.0
GAPS = ("swap_gap", "gap", "replace_one_gap")
JOBS = [
    {"solver": solver, "T": T, "stability__neighbours": 50}
    for solver in ("tsgd", "ud")
    for T in (1, 2)
]


def simulated(template, rng, shared):
    """Nothing depends on the solver or on T, and the gap at the end equals its bound.

    Halfway the gap is such that at equal K·T, the ratio lies on the margin.
    """
    shape = shared.shape
    gap = BOUND * np.array([[0], [1 + MARGIN], [1]])
    columns = {name: gap + shared + 0.1 * rng.normal(size=shape) for name in GAPS}
    columns |= {name: 1 + shared + rng.gamma(4, 0.05, shape) for name in ("val_loss", "test_loss")}
    columns["test_error"] = rng.binomial(50, 0.2, shape) / 50
    run = Run(template.path, template.name, template.summary)
    flat = {name: values.ravel() for name, values in columns.items()}
    run.metrics = pd.DataFrame({n: template.metrics[n] for n in ("k", "repeat", "diverged")} | flat)
    end = estimate(columns["swap_gap"][-1])
    row = {
        "name": "mine",
        "metric": "swap_gap",
        "measured": end.mean,
        "interval": end.interval,
        "bound": BOUND,
    }
    bounds = pd.DataFrame([row | {"holds": False, "constants": "exact"}])
    run.settings, run.table = template.settings, lambda name: bounds
    return run


def false_claims(folder, repeats, reports):
    """How many reports have any verdict, and how many would if each interval spoke for itself."""
    for i, settings in enumerate(JOBS):
        write_run(folder / str(i), steps=STEPS, K=20, repeats=repeats, **settings)
        write_bounds(folder / str(i), mine=True)  # `simulated` replaces its content
    rng, templates, corrected, alone = np.random.default_rng(0), Sweep(folder).runs, 0, 0
    for _ in range(reports):
        shared = 0.05 * rng.normal(size=(len(STEPS), repeats))
        verdicts = Verdicts(Sweep([simulated(each, rng, shared) for each in templates]))
        bounds = verdicts.asked_by["bounds"]
        families = verdicts.claims, verdicts.matches, bounds, verdicts.agreements
        changes = [d for each in verdicts.comparisons for d in each.differences.values()]
        assert [*map(len, families), len(changes)] == [2, 2, 4, 8, 24]
        asked = [question for family in families for question in family]
        said = set(map(verdicts.of, asked + changes))
        corrected += bool(said - {"inconclusive", "no clear difference"})
        alone += any(change.excludes_zero for change in changes)
    return corrected, alone


@pytest.mark.slow
@pytest.mark.parametrize(("repeats", "reports"), [(2, 1000), (5, 300), (20, 1000)])
def test_at_most_one_report_in_twenty_makes_a_false_claim(tmp_path, repeats, reports):
    corrected, alone = false_claims(tmp_path, repeats, reports)
    assert 0 < corrected <= stats.binom.ppf(0.95, reports, 0.05)
    assert alone > 0.4 * reports
