"""Decides how each column of a table becomes inputs, and makes them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bistable.errors import Caution, InputError
from bistable.ingest.labels import fold
from bistable.ingest.limits import check_shape
from bistable.ingest.phrases import listing, quote, quoted
from bistable.ingest.scaling import standardise, statistics, usable
from bistable.ingest.table.layout import Table
from bistable.ingest.table.numbers import MISSING, NumberReader, common_unit

MAX_LEVELS = 50
# A column in JSON's types: its "name", and either "mean", "scale" and "unit", or "levels".
Feature = dict[str, Any]
_INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|row|no|nr))\.?$|[a-z]I[dD]$")


def fit_features(
    table: Table,
    names: Sequence[str],
    rows: np.ndarray,
    decimal: str | None,
    notes: list[str],
    has_text: bool,
) -> list[Feature]:
    """The encoding of the useful columns among `names`, by the statistics of `rows`."""
    numbers = NumberReader(table, decimal)
    features: list[Feature] = []
    dropped: dict[str, list[str]] = defaultdict(list)
    for name in names:
        found = _fit_column(numbers, name, rows, notes)
        if isinstance(found, str):
            dropped[found].append(name)
        else:
            features.append(found)
    reasons = [f"{quoted(columns)} ({reason})" for reason, columns in dropped.items()]
    if not features and not has_text:
        raise InputError(
            f"{table.file} has no column to learn from. Dropped: {'; '.join(reasons) or 'none'}. "
            "Add columns of numbers or categories, or check data.drop. Name a column of free "
            "text with data.text=COLUMN."
        )
    if reasons:
        notes.append(f"{table.file}: dropped the columns {'; '.join(reasons)}.")
    if numeric := [_with_unit(feature) for feature in features if "mean" in feature]:
        notes.append(f"Numbers, standardised by the training rows: {listing(numeric)}.")
    if text := [f"{quote(f['name'])} ({len(f['levels'])})" for f in features if "levels" in f]:
        notes.append(f"Categories, one input for each value: {listing(text)}.")
    return features


def _with_unit(feature: Feature) -> str:
    return quote(feature["name"]) + (f" (in {feature['unit']})" if feature["unit"] else "")


def _fit_column(
    numbers: NumberReader, name: str, rows: np.ndarray, notes: list[str]
) -> Feature | str:
    """A column's encoding, or the reason why it has none."""
    cells, where = numbers.table.cells[name], f"{numbers.table.file}, column {name!r}"
    if _INDEX_NAME.fullmatch(name):
        return "an index"
    present = ~cells.isin(MISSING).to_numpy(dtype=bool)
    if not present[rows].any():
        return "empty"
    unit = common_unit(cells)
    values = numbers.read(name, unit)
    share = np.mean(~np.isnan(values[rows][present[rows]]))
    if share > 0.5:
        known = values[rows][usable(values[rows])]
        if not len(known) or known.min() == known.max():
            return "constant"
        if _counts_rows(name, values[usable(values)]):
            return "numbers the rows"
        mean, scale = statistics(known)
        return {"name": name, "mean": float(mean), "scale": float(scale), "unit": unit}

    if share > 0.1:
        notes.append(
            Caution(
                f"{where} mixes numbers ({share:.0%}) and text, and was read as text. "
                "Empty the other cells to have it read as numbers."
            )
        )
    codes, keys = _categories(cells.iloc[rows])
    counts = np.bincount(codes[codes >= 0], minlength=len(keys))
    if len(keys) > max(5, counts.sum() / 2):
        return "ids, dates or free text: most values are different"
    if len(keys) == 1 and (codes >= 0).all():
        return "constant"
    if cells.iloc[rows[codes >= 0]].nunique() > len(keys):
        notes.append(f"{where}: merged values that differ only in case or spaces.")
    commonest = sorted(range(len(keys)), key=lambda i: (-counts[i], keys[i]))[:MAX_LEVELS]
    if len(keys) > MAX_LEVELS:
        notes.append(f"{where}: kept the {MAX_LEVELS} commonest of {len(keys):,} values.")
    return {"name": name, "levels": sorted(keys[i] for i in commonest)}


def _counts_rows(name: str, values: np.ndarray) -> bool:
    """Whether whole numbers count up one by one, or go by the name of an id and hardly repeat."""
    if (values != values.round()).any():
        return False
    if len(values) >= 10 and (np.diff(values) == 1).all():
        return True
    return bool(_ID_NAME.search(name)) and len(np.unique(values)) > 0.9 * len(values)


def _categories(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's place (-1 if it is missing) among the values, with their spellings merged."""
    codes, texts = pd.factorize(cells.mask(cells.isin(MISSING)))
    merged, keys = pd.factorize(np.array([fold(text) for text in texts.tolist()], dtype=object))
    return np.append(merged, -1)[codes], keys.tolist()


def feature_cells(table: Table, features: Sequence[Feature]) -> pd.DataFrame:
    """The table's columns for `features`, under the names that they had in training."""
    cure = "The training data has that column: add it here, or train with data.drop=[COLUMN]."
    names = [feature["name"] for feature in features]
    return table.cells[[table.require(name, cure) for name in names]].set_axis(names, axis=1)


def encode_features(
    table: Table, features: Sequence[Feature], decimal: str | None, notes: list[str]
) -> np.ndarray:
    """The inputs of every row of `table`."""
    table = replace(table, cells=feature_cells(table, features))
    numbers = NumberReader(table, decimal)
    widths = [len(feature["levels"]) if "levels" in feature else 1 for feature in features]
    check_shape(f"{table.file}, once encoded,", len(table.cells), sum(widths), wide=True)
    inputs = np.zeros((sum(widths), len(table.cells)), dtype=np.float32)
    remarks: dict[str, list[str]] = defaultdict(list)

    def remark(sentence: str, cells: pd.Series, chosen: np.ndarray) -> None:
        if len(rows := np.flatnonzero(chosen)):
            value = f" holds {quote(cells.iloc[rows[0]])}" if cells.iloc[rows[0]] else ""
            more = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            remarks[sentence].append(f"{quote(str(cells.name))} (row {rows[0] + 1}{value}{more})")

    for feature, end, width in zip(features, np.cumsum(widths, dtype=int), widths, strict=True):
        cells = table.cells[feature["name"]]
        missing = cells.isin(MISSING).to_numpy(dtype=bool)
        if "levels" in feature:
            codes, keys = _categories(cells)
            levels = np.append(pd.Index(feature["levels"]).get_indexer(keys), -1)[codes]
            inputs[end - width : end] = levels == np.arange(width)[:, None]
            remark("{}: missing values count as no category", cells, missing)
            remark("{}: new or rare values count as no category", cells, (levels < 0) & ~missing)
        else:
            values = numbers.read(feature["name"], feature["unit"])
            stray = np.isnan(values) & ~missing
            _check_numeric(table.file, cells, stray)
            inputs[end - 1] = standardise(values, feature["mean"], feature["scale"])
            fill = "were filled with the training mean"
            remark(f"{{}}: missing values {fill}", cells, missing)
            remark(Caution(f"{{}}: cells that are not numbers {fill}"), cells, stray)
            infinite = ~usable(values) & ~np.isnan(values)
            remark(Caution(f"{{}}: infinite values {fill}"), cells, infinite)
        if missing.all():
            remark(Caution("{}: there are no values at all"), cells, missing)
    for sentence, places in remarks.items():
        notes.append(type(sentence)(f"{sentence.format(table.file)} in {listing(places)}."))
    return np.ascontiguousarray(inputs.T)


def _check_numeric(file: str, cells: pd.Series, stray: np.ndarray) -> None:
    if stray.mean() > 0.75:
        row = int(stray.argmax())
        raise InputError(
            f"{file}, column {cells.name!r}, row {row + 1}: {quote(cells.iloc[row])} is not a "
            "number as the training data writes them, nor is most of the column. Write both "
            "alike, or train with data.drop=[COLUMN]."
        )
