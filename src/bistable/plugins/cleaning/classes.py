"""What cleaning does to each class, and when that calls for a warning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bistable.plugins.cleaning.trial import Trial
from bistable.plugins.cleaning.verdict import BLIND
from bistable.plugins.files.phrases import listing, quote

# A class gets a warning if more than this fraction of it is flagged.
MAX_FLAGGED = 0.2


def by_class(trial: Trial, classes: Sequence[Any]) -> pd.DataFrame:
    """Return a table of each `label`, its number of training `samples`, and those `flagged`."""
    labels = trial.train.labels
    samples = np.bincount(labels, minlength=len(classes))
    flagged = np.bincount(labels[trial.ranking.flagged], minlength=len(classes))
    return pd.DataFrame({"label": classes, "samples": samples, "flagged": flagged})


def noise(trial: Trial, classes: Sequence[Any]) -> pd.DataFrame:
    """Return the estimated count of training samples by true class (row) and label (column)."""
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, trial.train.labels, trial.belief.after[: len(trial.train)].numpy())
    return pd.DataFrame(counts.T.round(1), pd.Index(classes, name="true class"), classes)


def warnings(trial: Trial, classes: Sequence[str]) -> list[str]:
    """Return warnings about heavily flagged classes, and about scores that may mislead."""
    table, messages = by_class(trial, classes), []
    table["fraction"] = table["flagged"] / table["samples"]
    table = table[table["fraction"] > MAX_FLAGGED]
    if len(table):
        cases = [
            f"{quote(row.label)} ({row.flagged} of {row.samples})"
            for row in table.sort_values("fraction", ascending=False, kind="stable").itertuples()
        ]
        where = "one class" if len(cases) == 1 else f"{len(cases)} classes"
        messages.append(
            f"In {where}, more than {MAX_FLAGGED:.0%} of the rows are flagged: "
            f"{listing(cases, 5)}. Look at some of them before you drop them, since a rare or hard "
            "class can pass for wrong labels."
        )
    if trial.settings.method == "weights":
        return messages
    if trial.cross_fit.blind:
        messages.append(BLIND)
    if trial.learned is None:
        messages.append(
            "Nothing is trusted, so only labels that differ from those of similar rows are found. "
            "A mistake that was made consistently goes unnoticed."
        )
    elif trial.cross_fit.misled:
        messages.append(
            "The training labels contradict the trusted ones consistently, as a faulty rule would. "
            "The scores rest on the trusted rows, and more labels may be wrong than are flagged."
        )
    return messages
