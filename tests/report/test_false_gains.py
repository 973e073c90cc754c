"""How often the answer says that learning x beat training without it, where the truth is known."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bistable import TSGD, Evaluation, Level, Replicas, Reweighting, Samples, Split
from bistable.core.evaluation_steps import is_due
from bistable.report.overfitting import answer_of
from bistable.runs.reading import Run
from bistable.runs.row_scores import RowScores
from bistable.runs.summary import Summary
from bistable.statistics.row_error import RowError, held_out_widening
from tests.support import mlp

STEPS, REPEATS, ROWS = np.arange(12), 5, 40


def run_of(metrics, rows):
    run = Run(Path(), "", Summary(config={"seed": 0}))
    run.metrics, run._row_scores = metrics, rows
    return run


def at_most_one_in_twenty(count, trials):
    return count <= stats.binom.ppf(0.95, trials, 0.05)


def simulated(rng, own, control):
    """A run with these true losses at each step. Each row and each repeat has luck of its own.

    The luck is drawn afresh at each step, which gives picking the most to gain.
    """
    shape = len(STEPS), REPEATS, ROWS
    hard = rng.normal(size=ROWS)

    def scores(truth):
        rows, seeds = rng.normal(size=(len(STEPS), 1, ROWS)), rng.normal(size=(*shape[:2], 1))
        return truth[:, None, None] + hard + 0.3 * rows + 0.1 * seeds

    by_row = {"heldout_loss": scores(own), "control_loss": scores(control)}
    by_row["control_loss"][0] = by_row["heldout_loss"][0]  # both have the same start
    by_row["val_loss"], rows = by_row["heldout_loss"], RowScores()
    for k in STEPS:
        errors = {}
        for name, values in by_row.items():
            means = values[k].mean(axis=0)
            parts = (means - means.mean()) / np.sqrt(ROWS * (ROWS - 1))
            errors[name] = RowError(parts @ parts, ROWS, 1.0, REPEATS, parts)
        errors["heldout_loss"] *= held_out_widening(ROWS)
        rows.append(int(k), errors, np.arange(ROWS))
    keys = {"k": STEPS.repeat(REPEATS), "repeat": np.tile(range(REPEATS), len(STEPS))}
    columns = {name: values.mean(axis=2).ravel() for name, values in by_row.items()}
    return run_of(pd.DataFrame(keys | columns | {"diverged": 0}), rows)


def dip(at):
    """A loss that is 1 at one step, and 2 at all others."""
    return np.where(at == STEPS, 1.0, 2.0)


FLAT = np.where(STEPS > 0, 1.0, 2.0)


@pytest.mark.parametrize(
    ("own", "control"),
    [
        pytest.param(FLAT, dip(2), id="the run stays where the control overfits"),
        pytest.param(dip(11), dip(1), id="the run is only slower"),
    ],
)
def test_equal_best_losses_are_seldom_called_a_gain(own, control):
    rng, trials, said, at_one_step = np.random.default_rng(0), 100, Counter(), 0
    for _ in range(trials):
        run = simulated(rng, own, control)
        gain = answer_of(run).gain
        said[gain.verdict] += 1
        same_step = run.difference(("control_loss", gain.k), ("heldout_loss", gain.k))
        at_one_step += same_step.excludes_zero and same_step.mean > 0
    assert at_most_one_in_twenty(said["yes"], trials)
    assert at_most_one_in_twenty(said["worse"], trials)
    assert at_one_step > 0.8 * trials


@pytest.mark.parametrize(("change", "verdict"), [(-0.5, "yes"), (0.5, "worse")])
def test_a_real_difference_is_found(change, verdict):
    rng = np.random.default_rng(0)
    own = np.where(STEPS >= 4, 1 + change, 2.0)
    said = [answer_of(simulated(rng, own, dip(3))).gain.verdict for _ in range(20)]
    assert said.count(verdict) >= 16


CENTRES = 0.6 * np.random.default_rng(0).normal(size=(3, 10))


class Untethered(TSGD):
    """It steps without a trainer, which would take most of the time."""

    def _step_optimizer(self):
        self.optimizer.step()


def rows_of(n, rng, redrawn):
    labels = rng.integers(3, size=n)
    given = np.where(rng.random(n) < redrawn, rng.integers(3, size=n), labels)
    return CENTRES[labels] + rng.normal(size=(n, 10)), given


def trained(seed, redrawn, m1=60, K=32):
    """A real run on a new data set, in which this share of the validation labels is redrawn."""
    rng = np.random.default_rng(seed)
    files = rows_of(100, rng, 0.6), rows_of(m1, rng, redrawn)
    inputs, labels = map(np.concatenate, zip(*files, strict=True))
    samples = Samples(inputs, labels, list("abc"), np.repeat([0, 1], [100, m1]))
    options = {"folds": 5, "control": True, "swap": False, "hold_out": False}
    data = Replicas(samples, Split(), repeats=REPEATS, seed=seed, **options)
    levels = {"inner": Level(lr=0.3, batch_size=25), "outer": Level(lr=100.0, batch_size=30)}
    solver, evaluation = Untethered(Reweighting(mlp()), data, T=4, **levels), Evaluation()
    evaluation.measure(solver)
    for k in range(K):
        solver.training_step(k)
        if is_due(solver.k, None):
            evaluation.measure(solver)
    return run_of(evaluation.metrics, evaluation.rows)


def verdicts(trials, **options):
    """Count the verdicts, and the runs that lead their control at the last step."""
    said = Counter()
    for seed in range(trials):
        run = trained(seed, **options)
        said[answer_of(run).gain.verdict] += 1
        at_end = run.results["gain"]
        said["ahead at the last step"] += at_end.excludes_zero and at_end.mean > 0
    print(options, dict(said))
    return said


@pytest.mark.slow
@pytest.mark.parametrize(("m1", "trials"), [(60, 100), (200, 40)])
def test_useless_validation_labels_are_seldom_said_to_help(m1, trials):
    said = verdicts(trials, redrawn=1.0, m1=m1)
    assert at_most_one_in_twenty(said["yes"], trials)
    assert said["ahead at the last step"] > said["yes"]


@pytest.mark.slow
@pytest.mark.parametrize(("m1", "least"), [(60, 32), (200, 36)])
def test_right_validation_labels_are_mostly_said_to_help(m1, least):
    assert verdicts(40, redrawn=0.0, m1=m1)["yes"] >= least
