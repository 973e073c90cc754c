"""Cleaning a trained solver's data, and comparing the result with simpler baselines."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bistable import ClassifierProblem, InputError, Replicas, Solver
from bistable.measurements.weights import auroc, has_weights, weights_and_truth
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.cleaning import ridge
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.near_duplicates import with_duplicates
from bistable.plugins.cleaning.refit import Refit, log_probabilities
from bistable.plugins.cleaning.trial import Method, SolverResult, Trial, TrialSettings
from bistable.plugins.cleaning.verdict import Basis

# Cross-validation skips the remaining folds once this many samples have been tested.
ENOUGH_TESTED = 1000
# The scores hold several numbers for each sample and class, and for each pair of classes.
MOST_CLASSES = 2000
FEWEST_DOCUMENTS = 5


def require_weights(solver: Solver) -> ClassifierProblem:
    """Return the solver's problem, or raise InputError unless it weights classified samples."""
    problem = getattr(solver, "problem", None)
    if not solver.data.num_classes:
        raise InputError(
            "Cleaning judges class labels, and these data have no classes. "
            "Group the targets into classes, or leave out experiment=clean."
        )
    if not (isinstance(problem, ClassifierProblem) and has_weights(solver)):
        raise InputError(
            "Cleaning needs a classifier and a weight for each sample. Use problem=reweighting "
            "with a bilevel solver, or a ClassifierProblem that has sample_weights."
        )
    return problem


def has_own_model(solver: Solver) -> bool:
    """Return whether the model is anything other than a plain MLP."""
    return not isinstance(require_weights(solver).classifier.network.engine, StackedMLP)


def basis(data: Replicas) -> Basis:
    """Return which labels the comparison is tested on: test, trusted, or the given ones."""
    if data.size("test"):
        return "test"
    return "given" if data.samples.nothing_trusted else "trusted"


@dataclass(frozen=True)
class Cleaner:
    """Judges the labels with a trained solver's help, and compares the result with baselines.

    Args:
        relearn: Trains a new solver on a fold's data, in the same way as the first one.
        method: Rank the labels by their cross-fitted `scores`, or by their learned `weights` alone.
        threshold: A label with a lower score or weight is flagged.
        refit: How the final model and the baselines are trained.
    """

    relearn: Callable[[Replicas], Solver]
    method: Method
    threshold: float
    refit: Refit

    def check(self, solver: Solver) -> None:
        """Raise InputError, before training, if the solver's data could not be cleaned."""
        require_weights(solver)
        pool = solver.data.pool
        further = pool.read(np.zeros(1, dtype=int)).keys() - {"inputs", "group", "document"}
        if further or not pool.features:
            what = f"also have {', '.join(sorted(further))}" if further else "are whole numbers"
            raise InputError(
                f"Cleaning takes one array of features for each sample, and these data {what}. "
                "Give it their features as floats, or text as a table with data.text."
            )
        documents = Known.of(solver.data, 0).document
        if documents is not None and (count := len(np.unique(documents))) < FEWEST_DOCUMENTS:
            raise InputError(
                "Cleaning judges each document's labels by the other documents, and these data "
                f"have {count}. Give it at least {FEWEST_DOCUMENTS}, or check data.document."
            )
        if self.method == "scores" and (classes := solver.data.num_classes) > MOST_CLASSES:
            raise InputError(
                f"Cleaning takes at most {MOST_CLASSES:,} classes, and these data have "
                f"{classes:,}. Merge some, or clean a part of the classes at a time."
            )

    def trial(self, solver: Solver, repeat: int) -> Trial:
        """Return the trial of one `repeat` of a trained solver."""
        data, network = solver.data, require_weights(solver).classifier.network
        known, group = Known.of(data, repeat), repeat * data.orders
        features = ridge.features(data.pool, known.rows, landmarks=known.rows[~known.trusted])
        known = with_duplicates(known, data.pool, features[0])
        settings = TrialSettings(
            method=self.method,
            threshold=self.threshold,
            classes=data.num_classes,
            pool=data.pool,
            build=network.build,
            own_model=has_own_model(solver),
            refit=self.refit,
            seed=int(data.seeds("refit")[group]),
            tuning=known,
        )
        learned = _result_of(solver, group, known) if known.trusted.any() else None
        return Trial(settings, known, features, learned)

    def compare(self, trial: Trial, data: Replicas, repeat: int) -> pd.DataFrame:
        """Return one repeat's rows of `comparison.csv`, one for each method.

        `gained` counts the samples on which only the first method is right, and `lost` those on
        which only the row's method is.
        """
        hits = defaultdict(list)
        results: dict[str, dict[str, float]] = defaultdict(dict)
        tested_rows = []
        for each, rows, labels in self._test_sets(trial, data, repeat):
            tested_rows.append(rows)
            for name, model in each.models().items():
                guesses = log_probabilities(model(), data.pool, rows).argmax(axis=1)
                hits[name].append(guesses == labels)
        right = {name: np.concatenate(parts) for name, parts in hits.items()}
        first, weights = next(iter(right.values())), _row_weights(data, np.concatenate(tested_rows))
        for name, other in right.items():
            if len(other) == len(first):  # a fold may hold out all planted faults
                results[name] = {
                    "accuracy": np.average(other, weights=weights),
                    "tested": round(weights.sum()),
                    "gained": round(weights @ (first & ~other)),
                    "lost": round(weights @ (other & ~first)),
                }
        wrong = trial.train.planted
        if wrong.any():
            for name in trial.rankings.keys() & results.keys():
                ranking = trial.rankings[name]
                results[name] |= {"auroc": auroc(-ranking.rank, wrong)}
                results[name] |= {"f1": f1(ranking.flagged, wrong)}
        return pd.DataFrame([{"method": m, "repeat": repeat} | r for m, r in results.items()])

    def _test_sets(
        self, trial: Trial, data: Replicas, repeat: int
    ) -> Iterator[tuple[Trial, np.ndarray, np.ndarray]]:
        """Yield trials, each with the rows and labels of test samples that it has never seen.

        Without a test set, the trusted samples are cross-validated, or if there are none, the
        training samples.
        """
        if data.size("test"):
            yield trial, data.sets["test"].rows[repeat], data.sets["test"].targets[repeat]
            return
        known, tested = trial.known, 0
        among = known.trusted if known.trusted.any() else ~known.trusted
        for fold in known.folds(among):
            rest, held, learned = known[~fold], known[fold & among], None
            if rest.trusted.any():
                learned = _result_of(self.relearn(rest.replica(data, trial.settings.seed)), 0, rest)
            features = [each[~fold] for each in trial.features]
            yield Trial(trial.settings, rest, features, learned), held.rows, held.labels
            tested += len(held)
            if tested >= ENOUGH_TESTED:
                return


def _row_weights(data: Replicas, rows: np.ndarray) -> np.ndarray:
    """Return each tested row's weight. The rows of one `document` together count as one."""
    if "document" not in data.samples.fields:
        return np.ones(len(rows))
    documents = np.asarray(data.samples.fields["document"])[rows].ravel()
    _, which, sizes = np.unique(documents, return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[which])


def _result_of(solver: Solver, group: int, known: Known) -> SolverResult:
    """Return the model and the training samples' weights that one `group` has learned."""
    data, problem = solver.data, require_weights(solver)
    by_row = np.empty(len(data.samples.targets))
    by_row[data.sets["train"].rows[group // data.orders]] = weights_and_truth(solver)[0][group]
    weights = by_row[known.rows[~known.trusted]]
    if not np.isfinite(weights).all():
        raise InputError("Learning the weights has diverged. Lower inner.lr or outer.lr.")
    output = {part: {n: v[group] for n, v in p.items()} for part, p in solver.original().items()}
    model = problem.classifier.network.module_with(problem.parameters(output["x"], output["y"]))
    return SolverResult(weights, model.to(data.pool.device))


def f1(flagged: np.ndarray, wrong: np.ndarray) -> float:
    """Return the F1 score of the mask `flagged` against the mask `wrong`."""
    total = flagged.sum() + wrong.sum()
    return float(2 * (flagged & wrong).sum() / total) if total else math.nan
