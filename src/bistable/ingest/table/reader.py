"""A user's tables: CSV, TSV, Parquet or Excel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bistable.data.samples import Role, Samples
from bistable.errors import Caution, InputError
from bistable.ingest.joining import Part, join
from bistable.ingest.limits import PathLike, locate
from bistable.ingest.phrases import quoted
from bistable.ingest.sets import locate_sets
from bistable.ingest.table.features import encode_features, feature_cells, fit_features
from bistable.ingest.table.files import from_frame, load_table
from bistable.ingest.table.layout import Table
from bistable.ingest.table.numbers import NumberReader, common_unit
from bistable.ingest.table.sentences import encode_text, fit_text

Name = str | int  # Hydra turns a name like 64 into a number
_DECIMALS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class Columns:
    """The keys of `data` that say how columns become inputs and targets."""

    drop: Sequence[Name] | Name | None = None
    decimal: str | None = None
    task: str | None = None
    text: Name | None = None
    embed: PathLike | None = None
    root: PathLike | None = None


def read_table(
    train: PathLike | None,
    val: PathLike | None = None,
    test: PathLike | None = None,
    label: Name | None = None,
    id: Name | None = None,
    trusted: Name | None = None,
    holdout: float = 0.2,
    seed: int = 0,
    drop: Sequence[Name] | Name | None = None,
    decimal: str | None = None,
    sheet: Name | None = None,
    task: str | None = None,
    text: Name | None = None,
    embed: PathLike | None = None,
    root: PathLike | None = None,
) -> Samples:
    """Read the training, trusted (`val`) and test tables. docs/data-files.md has the rules.

    Args:
        label: The column of classes.
        id: The column that names the rows.
        trusted: The column of `train` that marks trusted rows.
        holdout: The share of `train` that stands in for a trusted set when there is none.
        drop: Columns to ignore.
        decimal: "point" or "comma", for files that do not show which they use.
        sheet: The sheet of an Excel workbook.
    """
    notes: list[str] = []
    wanted = [] if label is None else [str(label)]
    tables = {
        role: load_table(path, wanted, notes, None if sheet is None else str(sheet))
        for role, path in locate_sets(train, val, test).items()
    }
    first = tables[Role.TRAIN]
    special = _special_columns(first, label=label, id=id, trusted=trusted)
    parts = [_part(table, role, special, notes) for role, table in tables.items()]
    columns = Columns(drop, decimal, task, text, embed, root)
    return table_samples(list(tables.values()), parts, special, columns, holdout, seed, notes)


def table_samples(
    tables: Sequence[Table],
    parts: Sequence[Part],
    special: dict[str, str],
    columns: Columns,
    holdout: float,
    seed: int,
    notes: list[str],
) -> Samples:
    if columns.decimal not in _DECIMALS:
        raise InputError(f"data.decimal must be point or comma, not {columns.decimal!r}.")
    mark, first, drop = _DECIMALS[columns.decimal], tables[0], columns.drop
    asked = [drop] if isinstance(drop, str | int) else drop or []
    ignored = [first.require(str(name), "Check data.drop.") for name in asked]
    if ignored:
        notes.append(f"Ignored the columns in data.drop: {quoted(ignored)}.")
    if columns.embed and columns.text is None:
        raise InputError("data.embed needs a column to embed. Name it with data.text=COLUMN.")
    text = None if columns.text is None else first.require(str(columns.text), "Check data.text.")
    if columns.task == "regression":
        unit = common_unit(first.cells[special["label"]])
        values = [NumberReader(t, mark).read(t.require(special["label"], ""), unit) for t in tables]
        parts = [replace(part, values=each) for part, each in zip(parts, values, strict=True)]

    pool = join(parts, holdout, seed, notes, columns.task)
    names = [name for name in first.cells if name not in (*special.values(), *ignored, text)]
    features = fit_features(first, names, pool.train_rows, mark, notes, text is not None)
    inputs = [encode_features(table, features, mark, notes) for table in tables]
    for table in tables[1:]:
        if extra := [name for name in table.cells.columns if first.find(name) is None]:
            notes.append(f"{table.file}: ignored {quoted(extra)}, which {first.file} lacks.")
    encoding = {"kind": "table", "features": features, "id": special.get("id"), "decimal": mark}
    if text is not None:
        more, read = fit_text(tables, text, pool.train_rows, columns.embed, columns.root, notes)
        encoding, inputs = encoding | more, list(map(np.hstack, zip(read, inputs, strict=True)))
    cells = pd.concat([feature_cells(table, _used(encoding)) for table in tables])
    return pool.samples(inputs, encoding, notes, cells)


def _used(encoding: dict[str, Any]) -> list[dict[str, Any]]:
    return [encoding["text"], *encoding["features"]] if "text" in encoding else encoding["features"]


def encode_table(
    encoding: dict[str, Any], data: PathLike | pd.DataFrame, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of new rows."""
    features = encoding["features"]
    if isinstance(data, pd.DataFrame):
        table = from_frame(data, "The data frame", notes)
    elif isinstance(data, PathLike):
        table = load_table(locate(data, "the path"), [f["name"] for f in _used(encoding)], notes)
    else:
        raise InputError("The model was trained on a table: give it a path or a pandas DataFrame.")
    column = encoding["id"] and table.find(encoding["id"])
    given = table.cells[column].tolist() if column else [""] * len(table.cells)
    ids = [name or str(row) for row, name in enumerate(given, 1)]
    inputs = encode_features(table, features, encoding["decimal"], notes)
    if "text" in encoding:
        inputs = np.hstack([encode_text(encoding, table, notes), inputs])
    return inputs, ids


def _special_columns(table: Table, **names: Name | None) -> dict[str, str]:
    """The columns that `data.label`, `data.id` and `data.trusted` name, by key."""
    if names["label"] is None:
        raise InputError(
            f"Name the column of {table.file} that holds the classes, with data.label=COLUMN. "
            f"Its columns are {quoted(table.cells.columns, 30)}."
        )
    found: dict[str, str] = {}
    for key, name in names.items():
        if name is not None:
            column = table.require(str(name), f"Name one with data.{key}=COLUMN.")
            if column in found.values():
                raise InputError(
                    f"{table.file}: column {column!r} has another use. Give data.{key} its own."
                )
            found[key] = column
    return found


def _part(table: Table, role: Role, special: dict[str, str], notes: list[str]) -> Part:
    labels = table.cells[table.require(special["label"], "Every file needs the data.label column.")]
    ids = marks = None
    if "id" in special:
        if column := table.find(special["id"]):
            ids = table.cells[column].tolist()
        else:
            notes.append(
                Caution(
                    f"{table.file} has no column {special['id']!r}, so its rows go by their place."
                )
            )
    if "trusted" in special and role == Role.TRAIN:
        marks = table.cells[special["trusted"]].tolist()
    return Part(table.file, role, labels.tolist(), ids, marks)
