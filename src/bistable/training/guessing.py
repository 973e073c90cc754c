"""Warning of a classifier that ends no better than guessing one class."""

from bistable.core.errors import Caution
from bistable.measurements.classes import guesses
from bistable.runs.summary import Summary
from bistable.solvers.base import Solver
from bistable.training.callbacks.evaluation import Evaluation

# A run with fewer steps on its model is taken for a trial, of which nobody expects more.
FEWEST_STEPS = 100

WARNING = "The trained model does no better, or hardly better, than always guessing one class."
CURE = "Train longer, or try other step sizes, as in -m inner.lr=0.01,0.1,1."
CURE_IF_IMBALANCED = (
    "The classes are imbalanced, so its error can look low all the same: see the balanced error. "
    "Validate on as many samples of each class (data.balanced=true), raise inner.batch_size so "
    "that batches hold the rare classes, and compare with solver=l2rw and with solver=baseline "
    "solver.kind=inverse_frequency."
)


def warn_of_guessing(summary: Summary, solver: Solver, evaluation: Evaluation) -> None:
    """Mark the summary of a run that has ended, and add a warning, if its model only guesses."""
    if solver.k * getattr(solver, "T", 1) < FEWEST_STEPS:
        return
    healthy = evaluation.history.last["diverged"].to_numpy() == 0
    summary.guesses = guesses(evaluation.class_counts, healthy)
    if summary.guesses:
        cure = CURE_IF_IMBALANCED if summary.data.imbalanced else CURE
        summary.say([Caution(f"{WARNING} {cure}")])
