"""The one answer about overfitting, which the terminal, tables, page, figures and W&B all show.

It has three parts: whether the validation set is overfitted, where to stop, and whether learning x
beat training without it. The first two need folds, and the third needs a control.
`report/overfitting_text.py` puts them into sentences.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

from bistable.report.needs import Need, need_of
from bistable.runs.reading import Run
from bistable.statistics.intervals import LEVEL, Estimate
from bistable.statistics.rounding import ROUNDING

HELDOUT, CONTROL = "heldout_loss", "control_loss"


@dataclass(frozen=True)
class Overfitting:
    """Is the validation set overfitted at step `k`, the last one?

    Attributes:
        by: The held-out loss minus the validation loss.
    """

    k: int
    by: Estimate

    @property
    def verdict(self) -> Literal["yes", "no", "unknown"]:
        if self.by.mean > 0 and not self.by.can_decide:
            return "unknown"
        return "yes" if self.by.mean > 0 and self.by.excludes_zero else "no"


@dataclass(frozen=True)
class Stop:
    """Where should one stop? At step `k`, where the mean held-out loss is least.

    Attributes:
        end: The last step that was evaluated.
        trend: What the held-out loss clearly does towards the end.
        need: What it would take to decide a trend that is unclear.
    """

    k: int
    end: int
    trend: Literal["rises", "falls", "unclear"]
    need: Need = field(default_factory=Need)

    @property
    def is_too_short(self) -> bool:
        """Whether more steps than the run took promise a lower loss."""
        return self.trend == "falls" and (self.k == 0 or self.k >= 0.9 * self.end)


@dataclass(frozen=True)
class Gain:
    """Did learning x beat training without it, with the run and the control at their best steps?

    Attributes:
        metric: The run's loss on new data, on whose rows the control is scored too.
        k: The run's best step.
        control_k: The control's best step. It is None if only the test set could pick it.
        loss: The run's mean loss at `k`.
        control_loss: The control's at `control_k`, or else at `k`.
        by: The control's loss minus the run's, paired.
        p_value: Of the verdict, corrected for the picking of both steps. NaN if there is no test.
        need: What it would take to decide, if the verdict is "not clearly".
    """

    metric: str
    k: int
    control_k: int | None
    loss: float
    control_loss: float
    by: Estimate
    p_value: float
    need: Need = field(default_factory=Need)

    @property
    def verdict(self) -> Literal["yes", "worse", "not clearly"]:
        if self.p_value < LEVEL:
            return "yes" if self.by.mean > 0 else "worse"
        return "not clearly"


@dataclass(frozen=True)
class Answer:
    """The three parts. A part is None if the run lacks the folds or the control for it."""

    overfitting: Overfitting | None
    stop: Stop | None
    gain: Gain | None

    def values(self) -> dict[str, Any]:
        """Return the parts under the names that `results.csv`, other files and W&B give them."""
        columns: dict[str, Any] = {}
        if self.overfitting:
            columns["overfitted"] = self.overfitting.verdict
            columns["overfitted_by"] = self.overfitting.by.mean
            columns["overfitted_by_interval"] = self.overfitting.by.interval
        if self.stop:
            columns["stop_k"] = self.stop.k
        if self.gain:
            columns["beats_control"] = self.gain.verdict
            columns["control_k"] = self.gain.control_k
            columns["best_gain"] = self.gain.by.mean
            columns["best_gain_interval"] = self.gain.by.interval
        return columns


_ANSWERS: WeakKeyDictionary[Run, Answer] = WeakKeyDictionary()


def answer_of(run: Run) -> Answer:
    """Return the run's answer, which is computed once."""
    if run not in _ANSWERS:
        folds = has_folds(run)
        _ANSWERS[run] = Answer(
            overfitting=_overfitting(run) if folds else None,
            stop=_stop(run) if folds else None,
            gain=_gain(run) if CONTROL in run.courses else None,
        )
    return _ANSWERS[run]


def has_folds(run: Run) -> bool:
    """Return whether the run has copies that each leave a fold of the validation set out."""
    return "fold_gap" in run.courses


def least_at(run: Run, metric: str = HELDOUT) -> list[int]:
    """Return each repeat's first step with the least value. By default, that is its `best_k`."""
    return [int(k) for k in run.steps[np.nan_to_num(run.courses[metric], nan=np.inf).argmin(0)]]


def excess(run: Run, first: tuple[str, int], second: tuple[str, int]) -> Estimate:
    """Return one loss at a step minus another, or exactly zero if only rounding sets them apart."""
    change = run.difference(first, second)
    size = np.nanmean(np.abs(run.courses[first[0]][run.steps == first[1]]))
    return Estimate(0.0, math.nan, change.n) if abs(change.mean) <= ROUNDING * size else change


def surviving_steps(run: Run) -> list[int]:
    """Return the evaluations up to the last one at which a repeat has not diverged."""
    return [int(k) for k in run.steps[~run.lost.all(axis=1)]]


def best_first(run: Run, metric: str) -> list[int]:
    """Return the steps, sorted by the metric's mean over the repeats that lasted longest."""
    steps = surviving_steps(run)
    lasted = ~run.lost[len(steps) - 1]
    means = run.courses[metric][: len(steps), lasted].mean(axis=1)
    return [steps[place] for place in np.argsort(means, kind="stable")]


def _halving_steps(run: Run) -> list[int]:
    """Return the last step, and then the earlier ones nearest to its half, its quarter and so on.

    The least of many noisy values lies too low, so a test at a best step would find too much.
    Tests are made at these steps, in whose choice the losses have no say.
    """
    steps = np.array(surviving_steps(run))
    end = int(steps[-1])
    nearest = (int(steps[np.abs(steps - end / 2**i).argmin()]) for i in range(end.bit_length()))
    return list(dict.fromkeys([end, *nearest]))


def _overfitting(run: Run) -> Overfitting:
    """Compare the held-out loss with the validation loss at the last step."""
    end = surviving_steps(run)[-1]
    return Overfitting(end, excess(run, (HELDOUT, end), ("val_loss", end)))


def _stop(run: Run) -> Stop:
    """Find the step to stop at, and test what the held-out loss does towards the end."""
    best = best_first(run, HELDOUT)[0]
    end, *probes = dict.fromkeys([*_halving_steps(run), 0])
    rises = [excess(run, (HELDOUT, end), (HELDOUT, k)) for k in probes]
    # The tests are one-sided, and those of a rise share the level.
    if rises and rises[0].mean < 0 and rises[0].p_value() / 2 < LEVEL:
        return Stop(best, end, "falls")
    if best < end and any(r.mean > 0 and r.p_value() / 2 < LEVEL / len(rises) for r in rises):
        return Stop(best, end, "rises")
    # Any one of those tests could decide, so the one that needs the fewest repeats counts.
    needs = [need_of(r, 0, 2 * LEVEL / len(rises)) for r in rises if r.mean > 0 and best < end]
    needs += [need_of(r, 0, 2 * LEVEL) for r in rises[:1] if r.mean < 0]
    return Stop(best, end, "unclear", _easiest(needs, otherwise=Need()))


def _gain(run: Run) -> Gain:
    """Compare the run with its control, on the test set if there is one, and else by the folds.

    Both best steps are picked on the validation rows.
    """
    metric = "test_loss" if "test_loss" in run.courses else HELDOUT
    k = best_first(run, HELDOUT if HELDOUT in run.courses else "val_loss")[0]
    on_validation_rows = CONTROL if metric == HELDOUT else "control_val_loss"
    control_k = None
    if on_validation_rows in run.courses:
        control_k = best_first(run, on_validation_rows)[0]

    best, control = (metric, k), (CONTROL, k if control_k is None else control_k)
    by = excess(run, control, best)
    if by.lacks:  # what one repeat shows may be due to its seed, however many rows it has
        p_value = math.nan
    elif not by.excludes_zero:
        p_value = 1.0
    elif by.mean > 0:
        p_value = _p_value_of_best(run, winner=metric, loser=CONTROL)
    else:
        p_value = _p_value_of_best(run, winner=CONTROL, loser=metric)
    need = Need() if p_value < LEVEL or by.mean == 0 else _need_of_gain(run, metric, by)
    losses = run.estimate(*best).mean, run.estimate(*control).mean
    return Gain(metric, k, control_k, *losses, by, p_value, need)


def _need_of_gain(run: Run, metric: str, by: Estimate) -> Need:
    """Return what it would take to decide the gain `by`, of the run's `metric` over the control.

    The interval of `by` must exclude zero, and one of the tests of `_p_value_of_best` must pass.
    Of those, only the ones against the loser's best step are looked at.
    """
    own = need_of(by, 0, LEVEL)
    if own.kind != "estimate" or not math.isfinite(own.repeats):
        return own
    winner, loser = (metric, CONTROL) if by.mean > 0 else (CONTROL, metric)
    rival, needs = (loser, best_first(run, loser)[0]), []
    for k, weight in _weights(run).items():
        if (lead := excess(run, rival, (winner, k))).mean > 0:
            needs.append(need_of(lead, 0, 2 * LEVEL * weight))
    easiest = _easiest(needs, otherwise=Need(math.inf))
    return max(easiest, own, key=lambda need: need.repeats)


def _easiest(needs: list[Need], otherwise: Need) -> Need:
    """Return the need with the fewest repeats, among those that are known."""
    known = (need for need in needs if not math.isnan(need.repeats))
    return min(known, key=lambda need: need.repeats, default=otherwise)


def _weights(run: Run) -> dict[int, float]:
    """Return each of the `_halving_steps` with its share of a test's level."""
    end, *earlier = _halving_steps(run)
    return {k: 0.5 / len(earlier) for k in earlier} | {end: 0.5}


def _p_value_of_best(run: Run, winner: str, loser: str) -> float:
    """Test, one-sided, that the least true value of `winner` lies below that of `loser`.

    It does if the winner at some step lies below the loser at every step.

    - Every step includes the loser's true best one, wherever that is. So the largest of the paired
      tests' p-values needs no correction (an intersection-union test).
    - Some step is one of the `_halving_steps`. The last one gets half of the level, and the others
      share the other half (a weighted Bonferroni correction).
    """
    weights = _weights(run)
    # With the best steps first, most tests can be skipped.
    tried, rivals = [k for k in best_first(run, winner) if k in weights], best_first(run, loser)
    least = 1.0
    for k in tried:
        largest = 0.0
        for rival in rivals:
            lead = excess(run, (loser, rival), (winner, k))
            is_ahead = lead.mean > 0 and lead.can_decide
            largest = max(largest, lead.p_value() / 2 / weights[k] if is_ahead else 1.0)
            if largest >= least:
                break
        least = min(least, largest)
    return least
