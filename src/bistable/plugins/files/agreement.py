"""Checking that the sets have the same classes, and that no column gives the labels away."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bistable.core.errors import did_you_mean
from bistable.data.doubts import few, restating
from bistable.data.samples import Role
from bistable.plugins.files.phrases import listing, quoted
from bistable.plugins.files.reading import Reading

#: What messages call each set, such as "the test set (test.csv)".
SetNames = dict[Role, str]


def compare_classes(
    classes: list[str], targets: np.ndarray, roles: np.ndarray, names: SetNames, reading: Reading
) -> None:
    """Warn if the trusted or the test set has other classes than the training set.

    Raise a doubt if it has none in common with it, or seems to call a class by another name.
    `targets` and `roles` hold each row's class number and set.
    """
    named = np.array(classes, object)
    counts = {role: Counter(named[targets[roles == role]]) for role in Role}
    train = counts[Role.TRAIN]
    for role in Role.TRUSTED, Role.TEST:
        other = counts[role]
        if not other:
            continue
        missed, new = sorted(train.keys() - other), sorted(other.keys() - train)
        spelled_alike = set(map(_bare_name, missed)) & set(map(_bare_name, new))
        misses_large = any(not few(train[name], train.total()) for name in missed)
        adds_large = any(not few(other[name], other.total()) for name in new)
        seems_renamed = spelled_alike or (misses_large and adds_large)
        if len(new) == len(other) or (seems_renamed and not reading.verbatim):
            finding = f"only {names[Role.TRAIN]} has the classes {quoted(missed, 5)}"
            reading.doubt("classes", f"{finding}, and only {names[role]} {quoted(new, 5)}")
        if new:
            reading.warn(f"{names[Role.TRAIN]} cannot teach class {quoted(new)}: it has no sample.")
        if missed and role == Role.TRUSTED:
            reading.warn(
                f"{names[role]} has no sample of class {quoted(missed)}, so it cannot show "
                f"which training rows of that class are right.{did_you_mean(missed[0], other)}"
            )


def _bare_name(name: str) -> str:
    """Return a class's name in lower case, without leading zeros or a final full stop."""
    return re.sub(r"^0+(?=\d)|\.$", "", name.casefold())


def doubt_restated(file: str, columns: pd.DataFrame, targets: np.ndarray, reading: Reading) -> None:
    """Raise a doubt if some columns are constant in each class, and tell all classes apart."""
    if reading.task != "regression" and (names := restating(columns, targets)):
        finding = f"{file}: column {listing(map(repr, names))} restates the label"
        reading.doubt("restated", f"{finding}, and so confirms each wrong one")
