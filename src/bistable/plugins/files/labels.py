"""Turning labels, as people write them, into class numbers or the targets of a regression."""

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

LabelsByFile = Sequence[Sequence[str]]
# What databases write for a missing value (\N), and Excel for a formula that has failed.
BROKEN_CELL = r"(?i)\\n|#(ref|value|div/0|num|null|spill|calc)!|#name\?"
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_WITH_POINT = re.compile(r"-?\d{1,15}(\.\d+([eE]\+\d\d?)?|,00?|[eE]\+\d\d?)", re.ASCII)


def tidy(text: str) -> str:
    """Return `text` without stray spaces, and a whole number without its point (1.0 as 1)."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())
    if _WITH_POINT.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return text


def fold(text: str) -> str:
    """Return the form that all spellings of a name share, whatever their case and spacing."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def number_classes(labels_by_file: LabelsByFile, reading: Reading) -> tuple[np.ndarray, list[str]]:
    """Return each label's class number, and the name of each class.

    The files' labels are concatenated, and a missing label gets -1. A class is named by its
    commonest spelling. Classes are sorted by value if all are numbers, and otherwise by name.
    """
    labels, spellings = list(chain(*labels_by_file)), defaultdict[str, list[str]](list)
    for label, _ in Counter(labels).most_common():
        key = label if reading.verbatim else fold(label)
        broken = re.fullmatch(BROKEN_CELL, key) and not reading.switches_off("placeholders")
        if key and (reading.verbatim or not (key in NO_LABEL or broken)):
            spellings[key].append(label)
    try:
        keys = sorted(spellings, key=lambda key: (float(key), key))
    except ValueError:
        keys = sorted(spellings)
    groups = [spellings[key] for key in keys]
    _doubt_spellings([group for group in groups if len(group) > 1], labels_by_file, reading)
    numbers = {label: number for number, group in enumerate(groups) for label in group}
    targets = np.array([numbers.get(label, -1) for label in labels], dtype=np.int64)
    return targets, keys if reading.verbatim else [tidy(group[0]) for group in groups]


def _doubt_spellings(
    merged: list[list[str]], labels_by_file: LabelsByFile, reading: Reading
) -> None:
    """Report the classes that have several spellings, which `merged` lists class by class.

    Two files may well spell one class differently, which only gets a note. Two spellings within
    one file may be two classes, so they raise a doubt.
    """
    if not merged:
        return
    finding = "one class has the labels " + listing(" and ".join(map(quote, g)) for g in merged)
    tallies = [pd.Series(labels).map(tidy).value_counts() for labels in labels_by_file]
    within = [tally[tally.index.isin(map(tidy, group))] for tally in tallies for group in merged]
    if mixed := [tally for tally in within if len(tally) > 1]:
        are_typos = all(tally.iloc[1:].sum() <= max(1, tally.sum() / 20) for tally in mixed)
        reading.doubt("spellings", finding, rare=are_typos)
    else:
        reading.note(f"{finding}. {CURES['spellings']}")


def check_classes(
    file: str, classes: list[str], train: np.ndarray, others: np.ndarray, reading: Reading
) -> None:
    """Refuse labels that are all one class, or look like measurements, ids or placeholders.

    Args:
        file: The training file's name, for messages.
        classes: The name of each class.
        train: The class number of each row of the training file, or -1 if it has no label.
        others: The same for the rows of the other files.
    """
    present, subject = np.unique(train[train >= 0]), f"{file}: the labels {quoted(classes, 3)}"
    if len(present) == 1:
        raise InputError(
            f"{file} has one class only, {quote(classes[present[0]])}, and two are needed. "
            "Add samples of another class, or check that these are the labels."
        )
    has_decimals = all(map(NUMBER.fullmatch, classes)) and re.search("[.,]", "".join(classes))
    if has_decimals and reading.task is None:
        message = f"{subject} look like measurements. Set data.task=regression, or =classification."
        if len(classes) > len(train) / 5 or not reading.earlier_rules:
            raise InputError(message)
        reading.warn(message)
    if len(classes) > MAX_CLASSES or len(present) > max(20, len(train) / 2):
        raise InputError(
            f"{subject} look like ids or measurements. There can be a class for every two rows, "
            f"and {MAX_CLASSES:,} at most. Check data.label, group them, or set "
            "data.task=regression."
        )
    # Beside 0 and 1, the label -1 (class number 0) is a real class if another file has it too.
    is_class = reading.verbatim or (classes == ["-1", "0", "1"] and 0 in others)
    if (code := placeholder(classes)) and not is_class:
        reading.doubt("placeholders", f"{file}: the label {code} counts as a class")


def regression_targets(file: str, labels: Sequence[str], values: np.ndarray | None) -> np.ndarray:
    """Return the targets of a regression as floats, with NaN for a missing one.

    `values` are the labels as numbers, if the reader has parsed them already, as for a table. Raise
    InputError for a label that is neither a finite number nor a mark for a missing value.
    """
    if values is None:
        values = pd.to_numeric(np.array(labels, object), errors="coerce").astype(float)
    for row in np.flatnonzero(~usable(values)).tolist():
        if fold(labels[row]) not in NO_LABEL | {"-", "."}:
            raise InputError(
                f"{file}, row {row + 1}: the target {quote(labels[row])} is not a finite number, "
                "which data.task=regression needs. Correct it or empty it, or check data.label."
            )
    return values
