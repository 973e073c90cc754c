"""The entry `cleaning` of a run's `summary.json`."""

from typing import Any, Literal

from pydantic import BaseModel

from bistable.runs.summary import Summary


class CleaningEntry(BaseModel):
    """What a summary records of a label-cleaning run."""

    flagged: int
    samples: int
    #: The most suspect samples, each with a preview.
    top: list[dict[str, Any]]
    #: Whose labels the comparison was tested on.
    basis: Literal["test", "trusted", "given"] = "test"
    by_class: list[dict[str, Any]] = []
    #: The histograms of the samples' scores.
    scores: dict[str, list[int | float]] | None = None
    warnings: list[str] = []


def entry_of(summary: Summary) -> CleaningEntry | None:
    """Return a run's entry, or None if the run has not cleaned any labels."""
    return summary.entry("cleaning", CleaningEntry)
