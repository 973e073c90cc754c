"""Whether the sets fit together, and whether a column gives their labels away."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bistable.core.errors import did_you_mean
from bistable.data.doubts import few, restating
from bistable.data.samples import Role
from bistable.plugins.files.phrases import listing, quoted
from bistable.plugins.files.reading import Reading

SetNames = dict[Role, str]


def compare_classes(
    classes: list[str], targets: np.ndarray, roles: np.ndarray, names: SetNames, reading: Reading
) -> None:
    named = np.array(classes, object)
    has = {role: Counter(named[targets[roles == role]]) for role in Role}
    train = has[Role.TRAIN]
    for role in filter(has.get, (Role.TRUSTED, Role.TEST)):
        missed, new = sorted(train.keys() - has[role]), sorted(has[role].keys() - train)
        alike = set(map(_core, missed)) & set(map(_core, new))
        common = any(not few(train[name], train.total()) for name in missed)
        common &= any(not few(has[role][name], has[role].total()) for name in new)
        if len(new) == len(has[role]) or ((alike or common) and not reading.verbatim):
            found = f"only {names[Role.TRAIN]} has the classes {quoted(missed, 5)}"
            reading.doubt("classes", f"{found}, and only {names[role]} {quoted(new, 5)}")
        if new:
            reading.warn(f"{names[Role.TRAIN]} cannot teach class {quoted(new)}: it has no sample.")
        if missed and role == Role.TRUSTED:
            reading.warn(
                f"{names[role]} has no sample of class {quoted(missed)}, whose training rows may "
                f"be flagged even where they are right.{did_you_mean(missed[0], has[role])}"
            )


def _core(name: str) -> str:
    """What 01 and 1 have in common, and 'low.' and 'low'."""
    return re.sub(r"^0+(?=\d)|\.$", "", name.casefold())


def doubt_restated(file: str, columns: pd.DataFrame, targets: np.ndarray, reading: Reading) -> None:
    """Object to columns that have one value in each class, and together tell the classes apart."""
    if reading.task != "regression" and (names := restating(columns, targets)):
        found = f"{file}: column {listing(map(repr, names))} restates the label"
        reading.doubt("restated", f"{found}, and so confirms each wrong one")
