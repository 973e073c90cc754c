"""Decides how each column of a table becomes inputs, and makes them."""

import re
from collections import defaultdict
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.doubts import few
from bistable.data.scaling import TAMED, extreme, fit_inputs, off_scale, standardise, usable
from bistable.plugins.files.keys import refuse_idle
from bistable.plugins.files.labels import BROKEN, fold
from bistable.plugins.files.limits import check_shape
from bistable.plugins.files.phrases import listing, quote, quoted
from bistable.plugins.files.reading import CURES, Reading
from bistable.plugins.files.table.layout import Table
from bistable.plugins.files.table.numbers import common_unit, read_numbers

MAX_LEVELS = 50
NEEDED = "The training data has that column: add it here, or train with data.drop=[COLUMN]."
# A column in JSON's types: its "name", and either a `Scale` and a "unit", or "levels".
Feature = dict[str, Any]
_INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|row|no|nr))\.?$|[a-z]I[dD]$")
_TICK = "one number, or else missing"
_SURELY_USELESS = {"an index", "empty", "constant", "numbers the rows"}


def fit_features(
    table: Table, uses: dict[str, str], rows: np.ndarray, reading: Reading
) -> list[Feature]:
    """The encoding of the useful columns, by the statistics of `rows`."""
    if lists := [name for name in table.nested if uses.get(name) != "drop"]:
        reading.doubt("lists", f"{table.file}: column {quoted(lists)} holds lists or records")
    features, dropped = list[Feature](), defaultdict(list)
    for name in table.cells.columns:
        if uses.get(name) in (None, "keep", "categorical"):
            found = _fit_column(table, name, uses.get(name), rows, reading)
            dropped[found].append(name) if isinstance(found, str) else features.append(found)
    _refuse_dropped_by_name(table, dropped, reading)
    reasons = "; ".join(f"{quoted(columns)} ({reason})" for reason, columns in dropped.items())
    cure = "To use one, name it in data.keep, data.categorical or, if it is free text, data.text."
    names = [feature["name"] for feature in features]
    filled = ~table.missing[names].to_numpy(dtype=bool)[rows].all(axis=1)
    if filled.mean() < 0.25 and not reading.text and not uses.keys() & set(names):
        left = f" Only {filled.mean():.0%} of the rows have a value in {quoted(names)}."
        raise InputError(
            f"{table.file} has no column to learn from.{left * bool(names)} "
            f"Dropped: {reasons or 'none'}. {cure}"
        )
    if dropped:
        tell = reading.note if dropped.keys() <= _SURELY_USELESS else reading.warn
        tell(f"{table.file}: dropped the columns {reasons}. {cure}")
    units = [quote(f["name"]) + (f["unit"] and f" in {f['unit']}") for f in features if "mean" in f]
    if units:
        reading.note(f"Standardised numbers: {listing(units)}. Name any codes in data.categorical.")
    if text := [f"{quote(f['name'])} ({len(f['levels'])})" for f in features if "levels" in f]:
        reading.note(f"Categories, one input for each value: {listing(text)}.")
    return features


def _refuse_dropped_by_name(table: Table, dropped: dict[str, list[str]], reading: Reading) -> None:
    """Refuse a name in `data.keep` or `data.categorical` whose column still gives no input."""
    reasons = {column: reason for reason, columns in dropped.items() for column in columns}
    for key in ("categorical", "keep"):
        for name in getattr(reading, key):
            if reason := reasons.get(str(table.find(name))):
                found = f"in the training rows of {table.file}, the column {name!r} is {reason}"
                cure = "Remove it from that list."
                if reason == _TICK:
                    cure = "Name it in data.categorical instead."
                refuse_idle(reading, key, found, cure)


def _fit_column(
    table: Table, name: str, use: str | None, rows: np.ndarray, reading: Reading
) -> Feature | str:
    """A column's encoding, or the reason why it has none. Any `use` overrules the guesses."""
    cells, where = table.present(name), f"{table.file}, column {name!r}"
    taught = rows[~table.missing[name].to_numpy()[rows]]
    if not use and _INDEX_NAME.fullmatch(name):
        return "an index"
    if not len(taught):
        return "empty"
    if use != "categorical":
        values = read_numbers(table, name, unit := common_unit(table, name), reading.decimal)
        share, numbers = np.mean(~np.isnan(values[taught])), values[usable(values)]
        whole = not use and share > 0.5 and not np.modf(numbers)[0].any()
        padded = whole and cells.str.fullmatch(r"0\d+").any()
        if padded and cells.str.len().nunique() == 1 and not _mostly_differ(cells):
            reading.note(f"{where} has codes with leading zeros. data.keep reads them as numbers.")
        elif share > 0.5:
            if len(np.unique(known := values[rows][usable(values[rows])])) < 2:
                ticked = len(known) and len(taught) < len(rows)
                return _TICK if ticked else "constant"
            if whole and len(numbers) >= 10 and (np.diff(numbers) == 1).all():
                return "numbers the rows" if numbers[0] in (0, 1) else "counts up from row to row"
            if whole and _ID_NAME.search(name) and len(np.unique(numbers)) > 0.9 * len(numbers):
                return "whole numbers that hardly repeat, named like an id"
            if padded or (whole and cells.str.fullmatch(r"\d{10,}").all()):
                example = quote(cells.min())
                reading.doubt("codes", f"{where} counts as numbers, but {example} looks like an id")
            return {"name": name, "unit": unit} | fit_inputs(
                known, not reading.switches_off("extremes")
            )
        elif share > 0.1:
            found = f"{where} mixes numbers ({share:.0%}) and text, and counts as text"
            reading.doubt("strays", found, rare=len(np.unique(numbers)) <= 10)

    keys = _categories(cells.loc[taught], reading)
    counts = keys.value_counts().to_dict()
    if not use and _mostly_differ(keys):
        return "ids, dates or free text: most values are different"
    if len(spelled := cells.loc[taught].value_counts()) > len(counts):
        found = f"{where}: merged values that differ only in case or spaces"
        if len(counts) == 1 and not few(spelled.iloc[1:].sum(), len(keys)):  # as AA, Aa and aa
            reading.doubt("spellings", f"{found}, and no others are left")
        reading.note(f"{found}. {CURES['spellings']}")
    if max(counts.values()) == len(rows):
        return "constant"
    commonest = sorted(counts, key=lambda key: (-counts[key], key))[:MAX_LEVELS]
    seen = sum(counts[key] for key in commonest if counts[key] > 1) / len(keys)  # as of new rows
    return {"name": name, "levels": sorted(commonest), "seen": seen}


def _mostly_differ(cells: pd.Series) -> bool:
    return bool(cells.nunique() > max(5, len(cells) / 2))


def _categories(cells: pd.Series, reading: Reading) -> pd.Series:
    return cells if reading.verbatim else cells.map({c: fold(c) for c in cells.unique().tolist()})


def input_ranges(features: list[Feature], start: int = 0) -> dict[str, range]:
    """Return the inputs that each column becomes, if the first one's begin at `start`."""
    ranges = {}
    for feature in features:
        width = len(feature["levels"]) if "levels" in feature else 1
        ranges[feature["name"]] = range(start, start + width)
        start += width
    return ranges


def as_written(
    table: Table, encoding: dict[str, Any], inputs: np.ndarray, reading: Reading
) -> np.ndarray:
    """Return each used column's numbers as they stand in the table, or its categories' numbers."""
    features = encoding["features"]
    written = np.empty((len(features), len(table.cells)), np.float32)
    for values, feature, at in zip(written, features, input_ranges(features).values(), strict=True):
        if "levels" in feature:
            values[:] = inputs[:, at.start : at.stop] @ np.arange(1, len(at) + 1, dtype=np.float32)
        else:
            name = table.require(feature["name"], NEEDED)
            numbers = read_numbers(table, name, feature["unit"], reading.decimal)
            values[:] = np.where(usable(numbers), numbers, np.nan)
    return written.T


def encode_features(table: Table, encoding: dict[str, Any], reading: Reading) -> np.ndarray:
    """The inputs of every row of `table`."""
    features, count = encoding["features"], len(table.cells.columns)
    if count not in encoding.get("widths", [count]):
        raise InputError(
            f"{table.file} has {count} columns, and the training file {encoding['widths'][0]}. "
            "Without a header, all files need the same columns in the same order."
        )
    names = [table.require(feature["name"], NEEDED) for feature in features]
    widths = [len(places) for places in input_ranges(features).values()]
    check_shape(f"{table.file}, once encoded,", len(table.cells), sum(widths), wide=True)
    inputs = np.zeros((sum(widths), len(table.cells)), dtype=np.float32)
    remarks = defaultdict[tuple[str, str, bool], list[str]](list)

    def remark(what: str, chosen: Any, doubt: str = "", rare: bool = True) -> None:
        if len(rows := np.flatnonzero(chosen)):
            value = f" holds {quote(cells.iloc[rows[0]])}" if cells.iloc[rows[0]] else ""
            more = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            remarks[what, doubt, rare].append(f"{quote(name)} (row {rows[0] + 1}{value}{more})")

    for name, feature, end in zip(names, features, accumulate(widths), strict=True):
        cells, missing = table.cells[name], table.missing[name].to_numpy()
        short = len(cells) < 5  # too short to tell much
        if levels := feature.get("levels"):
            found = np.where(missing, -1, pd.Index(levels).get_indexer(_categories(cells, reading)))
            inputs[end - len(levels) : end] = found == np.arange(len(levels))[:, None]
            new = (found < 0) & ~missing
            usual = new.sum() < 5 or new.mean() < 1.2 - feature.get("seen", 1)
            doubt = "" if usual and len(levels) == MAX_LEVELS else "categories"
            remark("new or rare values count as no category", new, doubt, usual)
        else:
            values = read_numbers(table, name, feature["unit"], reading.decimal)
            if (stray := np.isnan(values) & ~missing).mean() > 0.75:
                raise InputError(
                    f"{table.file}, column {name!r}, row {stray.argmax() + 1}: "
                    f"{quote(cells[stray].iloc[0])} is not a number as the training data writes "
                    "them, nor is most of the column. Write both alike, or use data.drop."
                )
            inputs[end - 1], stray = standardise(values, feature), ~usable(values) & ~missing
            rare = few((~cells[stray].str.fullmatch(f"{BROKEN}|none")).sum(), len(cells))
            remark("cells that are no finite numbers count as the mean", stray, "strays", rare)
            if feature["unit"] == "%":
                bare = (np.abs(values) > 0) & ~cells.str.contains("%").to_numpy(dtype=bool)
                remark("numbers without % count as percent", bare, "units", False)
            if off_scale(values, feature):
                remark("values lie far outside the training rows' scale", ~missing, "units", short)
            remark(TAMED, extreme(values, feature), "extremes")
        what = f"missing values count as {'no category' if levels else 'the mean'}"
        remark(what, missing, "strays" * bool(missing.all()), short or not missing.all())
    for (what, doubt, rare), places in remarks.items():
        told = f"{table.file}: {what} in {listing(places)}"
        reading.doubt(doubt, told, rare) if doubt else reading.note(f"{told}.")
    if "text" not in encoding and (void := table.missing[names].all(axis=1)).any():
        reading.warn(f"{table.file}: no input has a value in row {listing(void.index[void] + 1)}.")
    return np.ascontiguousarray(inputs.T)
