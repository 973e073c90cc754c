"""Flag labels by their learned weights, and set that beside the simpler things one could do."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import nn

from bistable.cleaning.refit import Refit, log_probabilities
from bistable.errors import InputError
from bistable.measurements.weights import auroc, has_weights, weights_and_truth
from bistable.models.restore import restore
from bistable.problems.classification import ClassifierProblem
from bistable.solvers.base import Solver


@dataclass(frozen=True)
class Cleaned:
    """One repeat's outcome. The arrays follow its training set."""

    rows: np.ndarray
    labels: np.ndarray
    suggested: np.ndarray
    weights: np.ndarray
    flagged: np.ndarray
    model: nn.Module
    comparison: pd.DataFrame


def require_weights(solver: Solver) -> ClassifierProblem:
    problem = getattr(solver, "problem", None)
    if not (isinstance(problem, ClassifierProblem) and has_weights(solver)):
        raise InputError(
            "Cleaning needs a classifier and a weight for each sample. Use problem=reweighting "
            "with a bilevel solver, or a ClassifierProblem that has sample_weights."
        )
    return problem


def clean(
    solver: Solver, repeat: int, threshold: float, refit: Refit, between_steps: Callable[[], None]
) -> Cleaned:
    """A label is flagged if its weight is below `threshold` and a fresh model disputes it.

    The second condition spares right labels that merely do not help. That model is trained
    on the trusted samples and those of high weight, so it has never seen the label that it judges.
    """
    data, problem = solver.data, require_weights(solver)
    build = problem.classifier.network.build
    group = repeat * data.orders
    output = {part: {n: v[group] for n, v in p.items()} for part, p in solver.original().items()}
    train, val, test = (data.sets[name] for name in ("train", "val", "test"))
    rows, labels, wrong = train.rows[repeat], train.targets[repeat], data.wrong_labels()[repeat]
    seed, everything = int(data.seeds("refit")[group]), np.ones(len(rows), dtype=bool)

    def trained_on(kept: np.ndarray, trusted: bool = True) -> nn.Module:
        extra = slice(None if trusted else 0)
        chosen = np.concatenate([rows[kept], val.rows[repeat, extra]])
        given = np.concatenate([labels[kept], val.targets[repeat, extra]])
        return refit.train(build, data.pool, chosen, given, seed, between_steps)

    def result(model: nn.Module, *detection: np.ndarray) -> dict[str, float]:
        guesses = log_probabilities(model, data.pool, test.rows[repeat]).argmax(axis=1)
        scores = {"accuracy": float((guesses == test.targets[repeat]).mean())}
        if detection and wrong.any():
            scores |= {"auroc": auroc(detection[0], wrong), "f1": f1(detection[1], wrong)}
        return scores

    weights = weights_and_truth(solver)[0][group]
    low = weights < threshold
    suggested = log_probabilities(trained_on(~low), data.pool, rows).argmax(axis=1)
    flagged = low & (suggested != labels)
    final = trained_on(~flagged)

    trusted = trained_on(~everything)
    beliefs = log_probabilities(trusted, data.pool, rows)
    disputed, losses = beliefs.argmax(axis=1) != labels, -beliefs[np.arange(len(rows)), labels]
    weighted = restore(build(), problem.parameters(output["x"], output["y"]))
    results = {
        "reweighting": result(final, -weights, flagged),
        "weighted_model": result(weighted.to(data.pool.device)),
        "unweighted": result(trained_on(everything, trusted=False)),
        "trusted_only": result(trusted),
        "pooled": result(trained_on(everything)),
        "trusted_loss": result(trained_on(~disputed), losses, disputed),
    }
    if wrong.any():
        results["oracle"] = result(trained_on(~wrong))
    table = pd.DataFrame([{"method": m, "repeat": repeat} | r for m, r in results.items()])
    return Cleaned(rows, labels, suggested, weights, flagged, final, table)


def f1(flagged: np.ndarray, wrong: np.ndarray) -> float:
    total = flagged.sum() + wrong.sum()
    return float(2 * (flagged & wrong).sum() / total) if total else math.nan
