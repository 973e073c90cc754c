"""Showing an error, such as `test_error`, as an accuracy in percent, such as `test_accuracy`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bistable.measurements.metrics import Metric

if TYPE_CHECKING:
    from bistable.report.sweep import Sweep


def accuracies(sweep: Sweep) -> dict[str, str]:
    """Return the error behind each accuracy that the sweep can show, by the accuracy's name.

    A user's own column of such a name stays what it is. So does a user's error that is no fraction.
    """
    found = {}
    for name, metric in sweep.known_metrics.items():
        if name.endswith("_error") and metric.fraction and name in sweep.metrics:
            courses = (run.courses[name] for run in sweep.runs if name in run.courses)
            if not any((values < 0).any() or (values > 1).any() for values in courses):
                found[f"{name.removesuffix('error')}accuracy"] = name
    return {name: error for name, error in found.items() if name not in sweep.metrics}


def described(name: str, error: Metric) -> Metric:
    """Return the facts about the accuracy `name`, from those about its error."""
    return replace(
        error,
        name=name,
        title=f"{error.title.replace('error', 'accuracy')} (%)",
        axis=f"{error.axis.replace('error', 'accuracy')} (%)",
        direction="maximize",
        definition=f"100 × (1 − {error.name}).",
    )


def in_percent(error: Any) -> Any:
    """Return the accuracy in percent for an error, or for each of an array's."""
    return 100 * (1 - error)
