"""Finding random transforms in the samples that are scored, where they would distort the scores."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bistable.data.items import Items
from bistable.data.samples import Role, Samples
from bistable.data.splits import Labelled

_PLAIN = (
    "Give the same samples without random transforms too, as +data.plain._target_=mine.Plain (in "
    "Python, Sets(train, plain=...))"
)


def random_scoring(samples: Samples, sets: Mapping[str, Labelled] | None) -> str | None:
    """Return an error message if a sample that is scored, and not trained on, is random.

    Args:
        samples: The pool of samples.
        sets: The sets of the repeats, or None if any sample may be scored.
    """
    items = samples.inputs
    if not isinstance(items, Items) or items.random is None:
        return None
    rows = np.arange(len(items))
    if sets is not None:
        rows = np.concatenate([each.rows.ravel() for name, each in sets.items() if name != "train"])
    rows = rows[items.random[rows]]
    if not len(rows):
        return None
    row = int(rows.max())
    cure = f"{_PLAIN}, or give a Dataset for each set."
    if items.ids is not None and not items.ids[row].startswith("train"):
        cure = "Keep random transforms to the training set, and give this set fixed ones."
    elif items.plain is not None:
        cure = "Take the random transforms out of the plain set."
    name = items.name if items.ids is None else f"The {items.ids[row].partition('[')[0]} set"
    return (
        f"{name} has random transforms, which would reach samples that are validated or tested on, "
        f"so the scores would not be those of your data. {cure}"
    )


def with_random_rows(samples: Samples) -> Samples:
    """Find out which sets of a `Dataset`'s samples are random, and note what `train_loss` means."""
    items: Items = samples.inputs
    roles = np.full(len(items), Role.TRAIN) if samples.roles is None else np.asarray(samples.roles)
    random = [role for role in np.unique(roles) if items.are_random(np.flatnonzero(roles == role))]
    items.random = np.isin(roles, random)
    if samples.roles is None or random != [Role.TRAIN]:
        return samples
    note = (
        "The training samples have random transforms, and train_loss and train_error score one "
        "fixed draw of them. To score plain samples, give those as data.plain."
    )
    return replace(samples, notes=[*samples.notes, note])
