"""From labels as people write them to class numbers, or to the numbers of a regression."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.doubts import NO_LABEL, placeholder
from bistable.data.scaling import usable
from bistable.plugins.files.limits import MAX_CLASSES
from bistable.plugins.files.phrases import listing, quote, quoted
from bistable.plugins.files.reading import CURES, Reading

Sets = Sequence[Sequence[str]]  # the labels of each file
BROKEN = r"(?i)\\n|#(ref|value|div/0|num|null|spill|calc)!|#name\?"  # by databases, and by Excel
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_WITH_POINT = re.compile(r"-?\d{1,15}(\.\d+([eE]\+\d\d?)?|,00?|[eE]\+\d\d?)", re.ASCII)


def tidy(text: str) -> str:
    """`text` without stray spaces, and a whole number without its point: 1.0 becomes 1."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())
    if _WITH_POINT.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def fold(text: str) -> str:
    """What all spellings of a label or a category have in common."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def number_classes(sets: Sets, reading: Reading) -> tuple[np.ndarray, list[str]]:
    """Each label's class number (-1 for none), and each class's commonest spelling."""
    labels, spellings = list(chain(*sets)), defaultdict[str, list[str]](list)
    for label, _ in Counter(labels).most_common():
        key = label if reading.verbatim else fold(label)
        broken = re.fullmatch(BROKEN, key) and not reading.switches_off("placeholders")
        if key and (reading.verbatim or not (key in NO_LABEL or broken)):
            spellings[key].append(label)
    try:
        keys = sorted(spellings, key=lambda key: (float(key), key))
    except ValueError:
        keys = sorted(spellings)
    groups = [spellings[key] for key in keys]
    _doubt_spellings([group for group in groups if len(group) > 1], sets, reading)
    numbers = {label: number for number, group in enumerate(groups) for label in group}
    targets = np.array([numbers.get(label, -1) for label in labels], dtype=np.int64)
    return targets, keys if reading.verbatim else [tidy(group[0]) for group in groups]


def _doubt_spellings(merged: list[list[str]], sets: Sets, reading: Reading) -> None:
    """Two files may well spell one class differently. Within a file, it may be two classes."""
    found = "one class has the labels " + listing(" and ".join(map(quote, g)) for g in merged)
    tallies = [pd.Series(labels).map(tidy).value_counts() for labels in sets if merged]
    within = [tally[tally.index.isin(map(tidy, group))] for tally in tallies for group in merged]
    if mixed := [tally for tally in within if len(tally) > 1]:
        slips = all(tally.iloc[1:].sum() <= max(1, tally.sum() / 20) for tally in mixed)
        reading.doubt("spellings", found, rare=slips)
    elif merged:
        reading.note(f"{found}. {CURES['spellings']}")


def check_classes(
    file: str, classes: list[str], train: np.ndarray, others: np.ndarray, reading: Reading
) -> None:
    """Object to labels that may be no classes, given those of the training file and the others."""
    present, found = np.unique(train[train >= 0]), f"{file}: the labels {quoted(classes, 3)}"
    if len(present) == 1:
        raise InputError(
            f"{file} has one class only, {quote(classes[present[0]])}, and two are needed. "
            "Add samples of another class, or check that these are the labels."
        )
    fractions = all(map(NUMBER.fullmatch, classes)) and re.search("[.,]", "".join(classes))
    if fractions and reading.task is None:
        doubt = f"{found} look like measurements. Set data.task=regression, or =classification."
        if len(classes) > len(train) / 5:
            raise InputError(doubt)
        reading.warn(doubt)
    if len(classes) > MAX_CLASSES or len(present) > max(20, len(train) / 2):
        raise InputError(
            f"{found} look like ids or measurements. There can be a class for every two rows, and "
            f"{MAX_CLASSES:,} at most. Check data.label, group them, or set data.task=regression."
        )
    # Beside 0 and 1, -1 is a class if a checked row has it.
    is_class = reading.verbatim or (classes == ["-1", "0", "1"] and 0 in others)
    if (code := placeholder(classes)) and not is_class:
        reading.doubt("placeholders", f"{file}: the label {code} counts as a class")


def measurements(file: str, labels: Sequence[str], values: np.ndarray | None) -> np.ndarray:
    """`labels` as numbers, with NaN for no label. A table has read them already, as `values`."""
    if values is None:
        values = pd.to_numeric(np.array(labels, object), errors="coerce").astype(float)
    for row in np.flatnonzero(~usable(values)).tolist():
        if fold(labels[row]) not in NO_LABEL | {"-", "."}:
            raise InputError(
                f"{file}, row {row + 1}: the target {quote(labels[row])} is not a finite number, "
                "which data.task=regression needs. Correct it or empty it, or check data.label."
            )
    return values
