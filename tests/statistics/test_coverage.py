"""How often the intervals on fixed sets cover the truth."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch

from bistable import TSGD, Level, Replicas, Reweighting, Samples, Split
from bistable.measurements.columns import measure
from bistable.measurements.rows import SharedRows
from bistable.statistics.intervals import estimate
from tests.support import mlp

TRAIN, TEST, FRESH = 60, 100, 2000
REPEATS, MORE_REPEATS, STEPS = 5, 10, (4, 12)
CENTRES = 0.4 * np.random.default_rng(0).normal(size=(3, 10))


class Untethered(TSGD):
    """It steps without a trainer, which would take most of the time."""

    def _step_optimizer(self):
        self.optimizer.step()


def rows(n, rng, wrong=0.0):
    labels = rng.integers(3, size=n)
    given = np.where(rng.random(n) < wrong, rng.integers(3, size=n), labels)
    return CENTRES[labels] + rng.normal(size=(n, 10)), given


def trained(files, **options):
    """The solver at each of the `STEPS`."""
    inputs, labels = map(np.concatenate, zip(*files, strict=True))
    roles = np.repeat([0, 1, 2], [len(file[1]) for file in files])
    data = Replicas(Samples(inputs, labels, list("abc"), roles), Split(), **options)
    levels = {"inner": Level(lr=0.5, batch_size=30), "outer": Level(lr=100.0, batch_size=30)}
    solver = Untethered(Reweighting(mlp()), data, T=4, **levels)
    for k in range(STEPS[-1]):
        solver.training_step(k)
        if solver.k in STEPS:
            yield solver


def one_data_set(train, seed, m1, **options):
    """Estimates, and their truths from other seeds and fresh rows."""
    rng, found, true = np.random.default_rng(seed), [], []
    trusted = rows(m1, rng)
    for solver in trained([train, trusted, rows(TEST, rng)], repeats=REPEATS, seed=seed, **options):
        columns, means = measure(solver, solver.measurements())
        found.append((columns, SharedRows(solver.data).errors(means, np.ones(REPEATS, bool))))
    files, others = [train, trusted, rows(FRESH, rng)], {"swap": options.get("swap", False)}
    for solver in trained(files, repeats=MORE_REPEATS, seed=10**6 + seed, **others):
        with torch.no_grad():
            batches = map(solver.data.look_up, ("test", "val"))
            true.append([solver.score(solver.original(), b)["loss"].mean().item() for b in batches])
    (early, early_errors), (columns, errors) = found
    (early_test, _), (test, val) = true
    cases = {}
    for name in "test_loss", "heldout_loss":
        cases[name] = columns[name], errors[name], test
        change = columns[name] - early[name], errors[name] - early_errors[name]
        cases[f"change in {name}"] = *change, test - early_test
    for name in sorted({"gap", "swap_gap"} & columns.keys()):
        cases[name] = columns[name], errors[name], test - val
    return cases


def coverage(data_sets, **options):
    """The training set is fixed. A gap's truth is its expectation over the validation sets too."""
    train, cases = rows(TRAIN, np.random.default_rng(10**6), wrong=0.4), defaultdict(list)
    for seed in range(1, data_sets + 1):
        for name, case in one_data_set(train, seed, **options).items():
            cases[name].append(case)
    table = {}
    for name, each in cases.items():
        values, errors, truths = zip(*each, strict=True)
        truths = np.full(data_sets, np.mean(truths)) if "gap" in name else np.array(truths)
        ways = {
            "whole": map(estimate, values, errors),
            "seeds alone": map(estimate, values),
        }
        table[name] = {"truth": truths.mean()} | {
            way: np.mean(
                [abs(e.mean - t) <= e.interval for e, t in zip(found, truths, strict=True)]
            )
            for way, found in ways.items()
        }
    return pd.DataFrame(table).T


@pytest.mark.slow
@pytest.mark.parametrize(
    "m1, options", [(60, {"swap": True}), (60, {"folds": 5}), (25, {"folds": 5})]
)
def test_intervals_cover_the_truth_on_200_data_sets(m1, options):
    print(found := coverage(200, m1=m1, **options))
    assert found["whole"].between(0.9, 0.995).all(), found
    assert found["seeds alone"]["gap"] < 0.8 and found["truth"]["gap"] > 0
