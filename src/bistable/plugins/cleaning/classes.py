"""What cleaning does to each class, and when that calls for a warning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bistable.plugins.cleaning.trial import Trial
from bistable.plugins.cleaning.verdict import BLIND
from bistable.plugins.files.phrases import listing, quote

# A class of which a larger share is flagged gets a warning.
MUCH = 0.2


def by_class(trial: Trial, classes: Sequence[Any]) -> pd.DataFrame:
    """How many training `samples` have each `label`, and how many of them are `flagged`."""
    labels = trial.train.labels
    samples, flagged = (
        np.bincount(some, minlength=len(classes)) for some in (labels, labels[trial.ours.flagged])
    )
    return pd.DataFrame({"label": classes, "samples": samples, "flagged": flagged})


def noise(trial: Trial, classes: Sequence[Any]) -> pd.DataFrame:
    """The estimated number of training samples of each true class (row) with each label."""
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, trial.train.labels, trial.belief.after[: len(trial.train)].numpy())
    return pd.DataFrame(counts.T.round(1), pd.Index(classes, name="true class"), classes)


def warnings(trial: Trial, classes: Sequence[str]) -> list[str]:
    table, found = by_class(trial, classes), []
    table = table.assign(share=table["flagged"] / table["samples"]).query(f"share > {MUCH}")
    if len(table):
        cases = [
            f"{quote(row.label)} ({row.flagged} of {row.samples})"
            for row in table.sort_values("share", ascending=False, kind="stable").itertuples()
        ]
        where = "one class" if len(cases) == 1 else f"{len(cases)} classes"
        found.append(
            f"In {where}, more than {MUCH:.0%} of the rows are flagged: {listing(cases, 5)}. "
            "Look at some of them before you drop them, since a rare or hard class can pass for "
            "wrong labels."
        )
    if trial.means.method == "weights":
        return found
    if trial.cross_fit.blind:
        found.append(BLIND)
    if trial.learned is None:
        found.append(
            "Nothing is trusted, so only labels that differ from those of similar rows are found. "
            "A mistake that was made consistently goes unnoticed."
        )
    elif trial.cross_fit.misled:
        found.append(
            "The training labels contradict the trusted ones consistently, as a faulty rule would. "
            "The scores rest on the trusted rows, and more labels may be wrong than are flagged."
        )
    return found
