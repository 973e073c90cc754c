"""Targets that are measurements, not classes."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from bistable.errors import Caution, InputError
from bistable.ingest.labels import NO_LABEL, fold
from bistable.ingest.phrases import quote, quoted
from bistable.ingest.scaling import usable

_MEASURED = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?")


def is_regression(task: str | None) -> bool:
    if task not in (None, "classification", "regression"):
        raise InputError(f"data.task must be classification or regression, not {task!r}.")
    return task == "regression"


def check_targets(file: str, labels: Sequence[str], values: np.ndarray) -> np.ndarray:
    """`values`, which were read from `labels`. Each must be a number, or NaN for no label."""
    for row in np.flatnonzero(~usable(values)).tolist():
        if fold(labels[row]) not in NO_LABEL | {"-", "."}:
            raise InputError(
                f"{file}, row {row + 1}: the target {quote(labels[row])} is not a finite number, "
                "which data.task=regression needs. Correct it or empty it, or check data.label."
            )
    return values


def doubt_classes(file: str, classes: Sequence[str], rows: int, notes: list[str]) -> None:
    """Object to classes that are numbers with fractions: refuse them if they hardly repeat."""
    if all(map(_MEASURED.fullmatch, classes)) and re.search("[.,]", "".join(classes)):
        message = (
            f"{file}: the labels {quoted(classes, 3)} look like measurements. To predict them as "
            "numbers, set data.task=regression. If they are classes, set data.task=classification."
        )
        if len(classes) > rows / 5:
            raise InputError(message)
        notes.append(Caution(message))
