"""A user's tables: CSV, TSV, Parquet or Excel."""

from __future__ import annotations

from collections.abc import Sequence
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

Name = str | int  # Hydra turns a name like 64 into a number
_DECIMALS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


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
    if decimal not in _DECIMALS:
        raise InputError(f"data.decimal must be point or comma, not {decimal!r}.")
    mark = _DECIMALS[decimal]
    notes: list[str] = []
    wanted = [] if label is None else [str(label)]
    tables = {
        role: load_table(path, wanted, notes, None if sheet is None else str(sheet))
        for role, path in locate_sets(train, val, test).items()
    }
    first = tables[Role.TRAIN]
    special = _special_columns(first, label=label, id=id, trusted=trusted)
    asked = [drop] if isinstance(drop, str | int) else drop or []
    ignored = [first.require(str(name), "Check data.drop.") for name in asked]
    if ignored:
        notes.append(f"Ignored the columns in data.drop: {quoted(ignored)}.")

    parts = [_part(table, role, special, notes) for role, table in tables.items()]
    pool = join(parts, holdout, seed, notes)
    names = [name for name in first.cells.columns if name not in (*special.values(), *ignored)]
    features = fit_features(first, names, pool.train_rows, mark, notes)
    inputs = [encode_features(table, features, mark, notes) for table in tables.values()]
    for table in list(tables.values())[1:]:
        if extra := [name for name in table.cells.columns if first.find(name) is None]:
            notes.append(f"{table.file}: ignored {quoted(extra)}, which {first.file} lacks.")
    cells = pd.concat([feature_cells(table, features) for table in tables.values()])
    encoding = {"kind": "table", "features": features, "id": special.get("id"), "decimal": mark}
    return pool.samples(inputs, encoding, notes, cells)


def encode_table(
    encoding: dict[str, Any], data: PathLike | pd.DataFrame, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of new rows."""
    features = encoding["features"]
    if isinstance(data, pd.DataFrame):
        table = from_frame(data, "The data frame", notes)
    elif isinstance(data, PathLike):
        table = load_table(locate(data, "the path"), [f["name"] for f in features], notes)
    else:
        raise InputError("The model was trained on a table: give it a path or a pandas DataFrame.")
    column = encoding["id"] and table.find(encoding["id"])
    given = table.cells[column].tolist() if column else [""] * len(table.cells)
    ids = [name or str(row) for row, name in enumerate(given, 1)]
    return encode_features(table, features, encoding["decimal"], notes), ids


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
