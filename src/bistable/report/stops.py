"""Jobs at the step whose variables they keep, and the loss on new data by which they rank."""

import pandas as pd

from bistable.report.overfitting import HELDOUT, answer_of, has_folds, least_at
from bistable.report.overfitting_text import cells
from bistable.report.series import job_label
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate, holm

SCORES = ("heldout_loss", "heldout_error", "heldout_mae", "test_loss", "test_error", "test_mae")


def with_folds(sweep: Sweep) -> Sweep:
    """Return the jobs that have folds, in the order of the tables."""
    return sweep.part(filter(has_folds, sweep.in_order()))


def unseen(sweep: Sweep, score: str = "loss") -> str:
    """Return the column that best estimates a score on new data, among those that all jobs have."""
    columns = (f"{on}_{score}" for on in ("test", "heldout", "val"))
    return next((name for name in columns if _all_have(sweep, name)), f"test_{score}")


def chosen_by(sweep: Sweep) -> str:
    """Return the loss by which a report singles out a job, which is never that on the test set."""
    return HELDOUT if _all_have(sweep, HELDOUT) else "val_loss"


def _all_have(sweep: Sweep, column: str) -> bool:
    return all(column in run.courses for run in sweep.whole.runs if run.courses)


def gap(sweep: Sweep) -> str:
    """Return the column with the best estimate of the generalization gap that was measured."""
    return next((name for name in ("swap_gap", "fold_gap") if name in sweep.metrics), "gap")


def kept(run: Run, metric: str = HELDOUT) -> Estimate:
    """Return a metric's mean with each repeat at its `best_k`, whose variables the run keeps."""
    return run.estimate(metric, least_at(run))


def span(steps: list[int]) -> str:
    """Return the range of the steps as text, as in "20 to 45"."""
    return " to ".join(map(str, dict.fromkeys((min(steps), max(steps)))))


def table(sweep: Sweep, titled: bool = False) -> pd.DataFrame:
    """Return each job's answer about overfitting as text, and the scores of what it keeps.

    The scores go by their columns' names, or if `titled`, by their titles.
    """
    rows = []
    for run in sweep.in_order():
        if answer := cells(run):
            row = {"job": job_label(sweep, run)} | answer
            if (gain := answer_of(run).gain) and gain.verdict == "not clearly":
                row["repeats needed"] = str(gain.need)
            if has_folds(run):
                scores = [name for name in SCORES if name in run.courses]
                row |= {sweep.title(n) if titled else n: str(kept(run, n)) for n in scores}
            rows.append(row)
    return pd.DataFrame(rows).fillna("–")


def table_note(sweep: Sweep) -> str:
    """Return what a reader of the `table` must know."""
    sentences = []
    if with_folds(sweep).runs:
        sentences.append(
            "The scores are those of the models that are kept: each repeat's at its own best step."
        )
    return " ".join(filter(None, [*sentences, among_many(sweep)]))


def among_many(sweep: Sweep) -> str:
    """Say how many wins over the control survive a correction for the number of jobs.

    A job has one answer, whichever jobs it is shown with, so the answers themselves are not
    corrected. This is empty if the correction would change none of them.
    """
    gains = [gain for run in sweep.runs if (gain := answer_of(run).gain)]
    [survives] = holm([gain.p_value for gain in gains])
    wins = [still for gain, still in zip(gains, survives, strict=True) if gain.verdict == "yes"]
    if all(wins):
        return ""
    return (
        f"Each job is tested against its control separately, and {len(wins)} beat it. After a "
        f"correction for testing {len(gains)} jobs, {sum(wins)} of these wins remain."
    )
