"""Clean a trained solver's data, and set that beside the simpler things one could do."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.replicas import Replicas
from bistable.measurements.weights import auroc, has_weights, weights_and_truth
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.cleaning import ridge
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.near_duplicates import with_copies
from bistable.plugins.cleaning.refit import Refit, log_probabilities
from bistable.plugins.cleaning.trial import Learned, Means, Method, Trial
from bistable.plugins.cleaning.verdict import Basis
from bistable.problems.classification import ClassifierProblem
from bistable.solvers.base import Solver

# Cross-validation ends with the fold that brings the samples tested to this many.
ENOUGH = 1000
# The scores hold several numbers for each sample and class, and for each pair of classes.
MOST_CLASSES = 2000
FEWEST_DOCUMENTS = 5


def require_weights(solver: Solver) -> ClassifierProblem:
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
    """Whether the model is more than a plain MLP."""
    return not isinstance(require_weights(solver).classifier.network.engine, StackedMLP)


def basis(data: Replicas) -> Basis:
    if data.size("test"):
        return "test"
    return "given" if data.samples.nothing_trusted else "trusted"


@dataclass(frozen=True)
class Cleaner:
    """`relearn` trains a new solver, as the first one was, on a fold's data."""

    relearn: Callable[[Replicas], Solver]
    method: Method
    threshold: float
    refit: Refit

    def check(self, solver: Solver) -> None:
        """Refuse before training what could not be cleaned after it."""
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
        data, network = solver.data, require_weights(solver).classifier.network
        known, group = Known.of(data, repeat), repeat * data.orders
        features = ridge.features(data.pool, known.rows, landmarks=known.rows[~known.trusted])
        known = with_copies(known, data.pool, features[0])
        means = Means(
            *(self.method, self.threshold, data.num_classes, data.pool, network.build),
            own_model=has_own_model(solver),
            refit=self.refit,
            seed=int(data.seeds("refit")[group]),
            tuning=known,
        )
        learned = _learned(solver, group, known) if known.trusted.any() else None
        return Trial(means, known, features, learned)

    def compare(self, trial: Trial, data: Replicas, repeat: int) -> pd.DataFrame:
        """One repeat's rows of `comparison.csv`."""
        hits, results = defaultdict(list), defaultdict[str, dict[str, float]](dict)
        tests = []
        for each, rows, labels in self._tests(trial, data, repeat):
            tests.append(rows)
            for name, model in each.models().items():
                guesses = log_probabilities(model(), data.pool, rows).argmax(axis=1)
                hits[name].append(guesses == labels)
        right = {name: np.concatenate(parts) for name, parts in hits.items()}
        ours, worth = next(iter(right.values())), _worth(data, np.concatenate(tests))
        for name, theirs in right.items():
            if len(theirs) == len(ours):  # a fold may hold out all planted faults
                results[name] = {
                    "accuracy": np.average(theirs, weights=worth),
                    "tested": round(worth.sum()),
                    "gained": round(worth @ (ours & ~theirs)),
                    "lost": round(worth @ (theirs & ~ours)),
                }
        if (wrong := trial.train.planted).any():
            for name in trial.rankings.keys() & results.keys():
                ranking = trial.rankings[name]
                results[name] |= {"auroc": auroc(-ranking.rank, wrong)}
                results[name] |= {"f1": f1(ranking.flagged, wrong)}
        return pd.DataFrame([{"method": m, "repeat": repeat} | r for m, r in results.items()])

    def _tests(
        self, trial: Trial, data: Replicas, repeat: int
    ) -> Iterator[tuple[Trial, np.ndarray, np.ndarray]]:
        """Trials, each with the rows and labels of samples that no part of it has seen."""
        if data.size("test"):
            yield trial, data.sets["test"].rows[repeat], data.sets["test"].targets[repeat]
            return
        known, tested = trial.known, 0
        among = known.trusted if known.trusted.any() else ~known.trusted
        for fold in known.folds(among):
            rest, held, learned = known[~fold], known[fold & among], None
            if rest.trusted.any():
                learned = _learned(self.relearn(rest.replica(data, trial.means.seed)), 0, rest)
            features = [each[~fold] for each in trial.features]
            yield Trial(trial.means, rest, features, learned), held.rows, held.labels
            if (tested := tested + len(held)) >= ENOUGH:
                return


def _worth(data: Replicas, rows: np.ndarray) -> np.ndarray:
    """What each tested row counts for. Those of a `document` were not drawn one by one."""
    if "document" not in data.samples.fields:
        return np.ones(len(rows))
    documents = np.asarray(data.samples.fields["document"])[rows].ravel()
    _, which, sizes = np.unique(documents, return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[which])


def _learned(solver: Solver, group: int, known: Known) -> Learned:
    data, problem = solver.data, require_weights(solver)
    by_row = np.empty(len(data.samples.targets))
    by_row[data.sets["train"].rows[group // data.orders]] = weights_and_truth(solver)[0][group]
    weights = by_row[known.rows[~known.trusted]]
    if not np.isfinite(weights).all():
        raise InputError("Learning the weights has diverged. Lower inner.lr or outer.lr.")
    output = {part: {n: v[group] for n, v in p.items()} for part, p in solver.original().items()}
    model = problem.classifier.network.module_with(problem.parameters(output["x"], output["y"]))
    return Learned(weights, model.to(data.pool.device))


def f1(flagged: np.ndarray, wrong: np.ndarray) -> float:
    total = flagged.sum() + wrong.sum()
    return float(2 * (flagged & wrong).sum() / total) if total else math.nan
