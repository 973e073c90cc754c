"""Deciding how each column of a table becomes inputs, from the training rows alone.

A numeric column becomes one standardised input. A categorical column becomes a one-hot vector, with
an input for each of its "levels", which are its commonest values.
"""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bistable.core.errors import InputError
from bistable.data.doubts import few
from bistable.data.scaling import (
    fit_inputs,
    usable,
)
from bistable.plugins.files.keys import refuse_idle
from bistable.plugins.files.labels import fold
from bistable.plugins.files.phrases import listing, quote, quoted
from bistable.plugins.files.reading import CURES, Reading
from bistable.plugins.files.table.layout import Table
from bistable.plugins.files.table.numbers import common_unit, matching, read_numbers

MAX_LEVELS = 50
# The encoding of one column, in JSON's types. It has the column's "name", and either the entries of
# a `Scale` and a "unit", or "levels" and "seen", the fraction of values that they cover.
Feature = dict[str, Any]
_INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|row|no|nr))\.?$|[a-z]I[dD]$")
# The reasons for dropping a column are shown to the user. This one is typical of a tick box.
_TICK_BOX = "one number, or else missing"
_SURELY_USELESS = {"an index", "empty", "constant", "numbers the rows"}


def fit_features(
    table: Table, uses: dict[str, str], rows: np.ndarray, reading: Reading
) -> list[Feature]:
    """Return the encoding of each useful column, fitted on the training `rows`.

    `uses` maps each column that a key of `data` names to that key. Raise InputError if hardly
    anything is left to learn from.
    """
    if lists := [name for name in table.nested if uses.get(name) != "drop"]:
        reading.doubt("lists", f"{table.file}: column {quoted(lists)} holds lists or records")
    features, dropped = list[Feature](), defaultdict(list)
    for name in table.cells.columns:
        if uses.get(name) in (None, "keep", "categorical"):
            fitted = _fit_column(table, name, uses.get(name), rows, reading)
            if isinstance(fitted, str):
                dropped[fitted].append(name)
            else:
                features.append(fitted)
    _refuse_dropped_by_name(table, dropped, reading)
    reasons = "; ".join(f"{quoted(columns)} ({reason})" for reason, columns in dropped.items())
    cure = "To use one, name it in data.keep, data.categorical or, if it is free text, data.text."
    names = [feature["name"] for feature in features]
    filled = ~table.all_missing(names)[rows]
    if filled.mean() < 0.25 and not reading.text and not uses.keys() & set(names):
        sparse = ""
        if names:
            sparse = f" Only {filled.mean():.0%} of the rows have a value in {quoted(names)}."
        raise InputError(
            f"{table.file} has no column to learn from.{sparse} "
            f"Dropped: {reasons or 'none'}. {cure}"
        )
    if dropped:
        tell = reading.note if dropped.keys() <= _SURELY_USELESS else reading.warn
        tell(f"{table.file}: dropped the columns {reasons}. {cure}")
    _note_features(features, reading)
    return features


def _note_features(features: list[Feature], reading: Reading) -> None:
    """Tell the user which columns were read as numbers, and which as categories."""
    units = [quote(f["name"]) + (f["unit"] and f" in {f['unit']}") for f in features if "mean" in f]
    if units:
        reading.note(f"Standardised numbers: {listing(units)}. Name any codes in data.categorical.")
    if text := [f"{quote(f['name'])} ({len(f['levels'])})" for f in features if "levels" in f]:
        reading.note(f"Categories, one input for each value: {listing(text)}.")


def _refuse_dropped_by_name(table: Table, dropped: dict[str, list[str]], reading: Reading) -> None:
    """Raise InputError if a column in `data.keep` or `data.categorical` gives no input."""
    reasons = {column: reason for reason, columns in dropped.items() for column in columns}
    for key in ("categorical", "keep"):
        for name in getattr(reading, key):
            if reason := reasons.get(str(table.find(name))):
                finding = f"in the training rows of {table.file}, the column {name!r} is {reason}"
                cure = "Remove it from that list."
                if reason == _TICK_BOX:
                    cure = "Name it in data.categorical instead."
                refuse_idle(reading, key, finding, cure)


def _fit_column(
    table: Table, name: str, use: str | None, rows: np.ndarray, reading: Reading
) -> Feature | str:
    """Return a column's encoding, fitted on the training `rows`, or the reason to drop it.

    `use` is "keep" or "categorical" if that key of `data` names the column. Either overrules the
    guess that the column is an index or an id.
    """
    filled = rows[~table.missing[name][rows]]
    if not use and _INDEX_NAME.fullmatch(name):
        return "an index"
    if not len(filled):
        return "empty"
    if use != "categorical":
        numeric = _fit_numbers(table, name, use, rows, filled, reading)
        if numeric is not None:
            return numeric
    return _fit_categories(table, name, use, rows, filled, reading)


def _fit_numbers(
    table: Table, name: str, use: str | None, rows: np.ndarray, filled: np.ndarray, reading: Reading
) -> Feature | str | None:
    """Return a numeric column's encoding or the reason to drop it, or None if it is not numeric.

    `filled` are those of the training `rows` that have a value in this column.
    """
    cells, where = table.present(name), f"{table.file}, column {name!r}"
    unit = common_unit(table, name)
    values = read_numbers(table, name, unit, reading.decimal)
    numeric_fraction, numbers = np.mean(~np.isnan(values[filled])), values[usable(values)]
    if numeric_fraction <= 0.5:
        if numeric_fraction > 0.1:
            finding = f"{where} mixes numbers ({numeric_fraction:.0%}) and text, and counts as text"
            reading.doubt("strays", finding, rare=len(np.unique(numbers)) <= 10)
        return None

    may_be_ids = not use and not np.modf(numbers)[0].any()  # all are whole numbers
    zero_padded = may_be_ids and matching(cells, r"0\d+").any()
    if zero_padded and len(pc.utf8_length(cells).unique()) == 1 and not _mostly_differ(cells):
        reading.note(f"{where} has codes with leading zeros. data.keep reads them as numbers.")
        return None
    training = values[rows][usable(values[rows])]
    if len(np.unique(training)) < 2:
        is_tick_box = len(training) and len(filled) < len(rows)
        return _TICK_BOX if is_tick_box else "constant"
    if may_be_ids:
        if len(numbers) >= 10 and (np.diff(numbers) == 1).all():
            return "numbers the rows" if numbers[0] in (0, 1) else "counts up from row to row"
        if _ID_NAME.search(name) and len(np.unique(numbers)) > 0.9 * len(numbers):
            return "whole numbers that hardly repeat, named like an id"
        if zero_padded or matching(cells, r"\d{10,}").all():
            example = quote(pc.min(cells).as_py())
            reading.doubt("codes", f"{where} counts as numbers, but {example} looks like an id")
    return {"name": name, "unit": unit} | fit_inputs(training, not reading.switches_off("extremes"))


def _fit_categories(
    table: Table, name: str, use: str | None, rows: np.ndarray, filled: np.ndarray, reading: Reading
) -> Feature | str:
    """Return a categorical column's encoding, or the reason to drop it.

    `filled` are those of the training `rows` that have a value in this column.
    """
    cells = table.texts[name].take(filled)
    keys = categories_of(cells, reading)
    counts = _counts(keys)
    if not use and _mostly_differ(keys):
        return "ids, dates or free text: most values are different"
    spellings = _counts(cells)
    if len(spellings) > len(counts):
        finding = f"{table.file}, column {name!r}: merged values that differ only in case or spaces"
        others = len(cells) - max(spellings.values())
        if len(counts) == 1 and not few(others, len(keys)):  # as AA, Aa and aa
            reading.doubt("spellings", f"{finding}, and no others are left")
        reading.note(f"{finding}. {CURES['spellings']}")
    if max(counts.values()) == len(rows):
        return "constant"
    commonest = sorted(counts, key=lambda key: (-counts[key], key))[:MAX_LEVELS]
    # This estimates the fraction of new rows that have a known level, so singletons do not count.
    seen = sum(counts[key] for key in commonest if counts[key] > 1) / len(keys)
    return {"name": name, "levels": sorted(commonest), "seen": seen}


def _counts(cells: pa.Array) -> dict[str, int]:
    """Return how often each value occurs."""
    values, counts = cells.value_counts().flatten()
    return dict(zip(values.to_pylist(), counts.to_pylist(), strict=True))


def _mostly_differ(cells: pa.Array) -> bool:
    """Return whether the distinct values are more than five, and more than half the cells."""
    return bool(len(cells.unique()) > max(5, len(cells) / 2))


def categories_of(cells: pa.Array, reading: Reading) -> pa.Array:
    """Return each cell's category, which ignores case and spacing unless `data.verbatim` is set."""
    if reading.verbatim:
        return cells
    distinct = cells.unique()
    folded = pa.array(map(fold, distinct.to_pylist()), cells.type)
    return folded.take(pc.index_in(cells, distinct))
