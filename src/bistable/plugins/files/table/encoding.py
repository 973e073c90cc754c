"""Computing the inputs of a table from the encoding of its columns, which `features.py` fits."""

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
    off_scale,
    stacked,
    standardise,
    usable,
)
from bistable.plugins.files.labels import BROKEN_CELL
from bistable.plugins.files.limits import SHORT_FILE, check_shape
from bistable.plugins.files.phrases import listing, quote
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.table.features import MAX_LEVELS, Feature, categories_of
from bistable.plugins.files.table.layout import Table
from bistable.plugins.files.table.numbers import matching, read_numbers

_COLUMN_NEEDED = "The training data has that column: add it here, or train with data.drop=[COLUMN]."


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
    categories = categories_of(table.texts[name], reading)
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
        is_word = ~matching(cells.filter(pa.array(stray)), f"{BROKEN_CELL}|none")
        rare = few(is_word.sum(), len(cells))
        what = "cells that are no finite numbers count as the mean"
        remarks.add(name, what, stray, "strays", rare)
    if feature["unit"] == "%":
        bare = (np.abs(values) > 0) & ~np.asarray(pc.match_substring(cells, "%"))
        remarks.add(name, "numbers without % count as percent", bare, "units", rare=False)
    if column.is_off_scale:
        what = "values lie far outside the training rows' scale"
        remarks.add(name, what, ~missing, "units", rare=len(cells) < SHORT_FILE)
    remarks.add(name, TAMED, column.is_extreme, "extremes")
