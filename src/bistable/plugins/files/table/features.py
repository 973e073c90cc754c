"""Deciding how each column of a table becomes inputs, and computing those inputs.

A numeric column becomes one standardised input. A categorical column becomes a one-hot vector, with
an input for each of its "levels", which are its commonest values.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bistable.core.errors import InputError
from bistable.data.doubts import few
from bistable.data.pool import PIECE
from bistable.data.scaling import (
    TAMED,
    extreme,
    fit_inputs,
    off_scale,
    stacked,
    standardise,
    usable,
)
from bistable.plugins.files.keys import refuse_idle
from bistable.plugins.files.labels import BROKEN_CELL, fold
from bistable.plugins.files.limits import SHORT_FILE, check_shape
from bistable.plugins.files.phrases import listing, quote, quoted
from bistable.plugins.files.reading import CURES, Reading
from bistable.plugins.files.table.layout import Table
from bistable.plugins.files.table.numbers import common_unit, matching, read_numbers

MAX_LEVELS = 50
_COLUMN_NEEDED = "The training data has that column: add it here, or train with data.drop=[COLUMN]."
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
    keys = _categories(cells, reading)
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


def _categories(cells: pa.Array, reading: Reading) -> pa.Array:
    """Return each cell's category, which ignores case and spacing unless `data.verbatim` is set."""
    if reading.verbatim:
        return cells
    distinct = cells.unique()
    folded = pa.array(map(fold, distinct.to_pylist()), cells.type)
    return folded.take(pc.index_in(cells, distinct))


def input_ranges(features: list[Feature], start: int = 0) -> dict[str, range]:
    """Return the positions of each column's inputs, if those of the first begin at `start`."""
    ranges = {}
    for feature in features:
        width = len(feature["levels"]) if "levels" in feature else 1
        ranges[feature["name"]] = range(start, start + width)
        start += width
    return ranges


def as_written(
    table: Table, encoding: dict[str, Any], inputs: np.ndarray, reading: Reading
) -> np.ndarray:
    """Return the used columns before standardising, shaped (rows, columns), to find copies.

    A numeric column gives its numbers as the table has them. A categorical one gives the number of
    each row's level from 1, or 0 for none, which is read from the one-hot `inputs`.
    """
    features = encoding["features"]
    written = np.empty((len(features), len(table.cells)), np.float32)
    for values, feature, at in zip(written, features, input_ranges(features).values(), strict=True):
        if "levels" in feature:
            values[:] = inputs[:, at.start : at.stop] @ np.arange(1, len(at) + 1, dtype=np.float32)
        else:
            name = table.require(feature["name"], _COLUMN_NEEDED)
            numbers = read_numbers(table, name, feature["unit"], reading.decimal)
            values[:] = np.where(usable(numbers), numbers, np.nan)
    return written.T


def encode_features(table: Table, encoding: dict[str, Any], reading: Reading) -> np.ndarray:
    """Return the inputs (rows, inputs) of `table`, and report the values that do not fit."""
    features, count = encoding["features"], len(table.cells.columns)
    if count not in encoding.get("widths", [count]):
        raise InputError(
            f"{table.file} has {count} columns, and the training file {encoding['widths'][0]}. "
            "Without a header, all files need the same columns in the same order."
        )
    names = [table.require(feature["name"], _COLUMN_NEEDED) for feature in features]
    widths = [len(places) for places in input_ranges(features).values()]
    check_shape(f"{table.file}, once encoded,", len(table.cells), sum(widths), wide=True)
    inputs = np.zeros((sum(widths), len(table.cells)), dtype=np.float32)
    remarks = _Remarks(table)
    numeric = [(n, f) for n, f in zip(names, features, strict=True) if not f.get("levels")]
    compared = _compared_columns(table, numeric, reading)
    for name, feature, end in zip(names, features, accumulate(widths), strict=True):
        if levels := feature.get("levels"):
            inputs[end - len(levels) : end] = _one_hot(table, name, feature, remarks, reading)
        else:
            column = next(compared)
            _check_numbers(table, name, feature, column, remarks)
            inputs[end - 1] = standardise(column.values, feature)
        missing = table.missing[name]
        what = f"missing values count as {'no category' if levels else 'the mean'}"
        if missing.all():
            remarks.add(name, what, missing, "strays", rare=len(missing) < SHORT_FILE)
        else:
            remarks.add(name, what, missing)
    remarks.report(reading)
    if "text" not in encoding and (empty := table.all_missing(names)).any():
        rows = listing(np.flatnonzero(empty) + 1)
        reading.warn(f"{table.file}: no input has a value in row {rows}.")
    return np.ascontiguousarray(inputs.T)


class _Remarks:
    """Collects what was odd in a table's columns, to report each kind once for all columns."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.places = defaultdict[tuple[str, str, bool], list[str]](list)

    def add(self, name: str, what: str, mask: Any, doubt: str = "", rare: bool = True) -> None:
        """Record that `what` holds for the rows in `mask` of the column `name`, if there are any.

        `doubt` and `rare` are passed to `Reading.doubt`. Without a `doubt`, it becomes a note.
        """
        rows = np.flatnonzero(mask)
        if len(rows):
            cell = self.table.texts[name][rows[0]].as_py()
            value = f" holds {quote(cell)}" if cell else ""
            more = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            self.places[what, doubt, rare].append(f"{quote(name)} (row {rows[0] + 1}{value}{more})")

    def report(self, reading: Reading) -> None:
        for (what, doubt, rare), places in self.places.items():
            finding = f"{self.table.file}: {what} in {listing(places)}"
            if doubt:
                reading.doubt(doubt, finding, rare)
            else:
                reading.note(f"{finding}.")


def _one_hot(
    table: Table, name: str, feature: Feature, remarks: _Remarks, reading: Reading
) -> np.ndarray:
    """Return a categorical column as a mask (levels, rows). An unknown value has no level."""
    levels, missing = feature["levels"], table.missing[name]
    categories = _categories(table.texts[name], reading)
    codes = np.where(missing, -1, pc.index_in(categories, pa.array(levels)).fill_null(-1))
    new = (codes < 0) & ~missing
    # New values are usual up to 0.2 above the fraction that the training rows predict.
    usual = new.sum() < 5 or new.mean() < 1.2 - feature.get("seen", 1)
    doubt = "" if usual and len(levels) == MAX_LEVELS else "categories"
    remarks.add(name, "new or rare values count as no category", new, doubt, usual)
    return np.asarray(codes == np.arange(len(levels))[:, None])


class _Compared(NamedTuple):
    """A numeric column, and how it compares with the training rows."""

    values: np.ndarray
    is_extreme: np.ndarray
    is_off_scale: bool


def _compared_columns(
    table: Table, columns: list[tuple[str, Feature]], reading: Reading
) -> Iterator[_Compared]:
    """Yield each of these numeric columns. Short ones are compared together, which is faster."""
    size = max(PIECE // 16 // len(table.cells), 1)
    for start in range(0, len(columns), size):
        block = columns[start : start + size]
        values = np.array([read_numbers(table, n, f["unit"], reading.decimal) for n, f in block]).T
        fitted = stacked([feature for _, feature in block])
        yield from map(_Compared, values.T, extreme(values, fitted).T, off_scale(values, fitted))


def _check_numbers(
    table: Table, name: str, feature: Feature, column: _Compared, remarks: _Remarks
) -> None:
    """Note what is odd in a numeric column. Raise InputError if it is mostly not numbers."""
    cells, missing, values = table.texts[name], table.missing[name], column.values
    if (stray := ~usable(values) & ~missing).any():
        unparsed = np.isnan(values) & ~missing
        if unparsed.mean() > 0.75:
            row = int(unparsed.argmax())
            raise InputError(
                f"{table.file}, column {name!r}, row {row + 1}: "
                f"{quote(cells[row].as_py())} is not a number as the training data writes "
                "them, nor is most of the column. Write both alike, or use data.drop."
            )
        rare = few((~matching(cells.filter(stray), f"{BROKEN_CELL}|none")).sum(), len(cells))
        what = "cells that are no finite numbers count as the mean"
        remarks.add(name, what, stray, "strays", rare)
    if feature["unit"] == "%":
        bare = (np.abs(values) > 0) & ~np.asarray(pc.match_substring(cells, "%"))
        remarks.add(name, "numbers without % count as percent", bare, "units", rare=False)
    if column.is_off_scale:
        what = "values lie far outside the training rows' scale"
        remarks.add(name, what, ~missing, "units", rare=len(cells) < SHORT_FILE)
    remarks.add(name, TAMED, column.is_extreme, "extremes")
