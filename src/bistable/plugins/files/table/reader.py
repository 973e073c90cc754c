"""Reading a user's tables into samples: CSV and similar text, JSON Lines, Parquet or Excel."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.util import hash_array

from bistable.core.errors import InputError
from bistable.data.grouping import Column, named_like_an_id
from bistable.data.samples import Role, Samples
from bistable.data.scaling import standardise
from bistable.plugins.files.agreement import doubt_restated
from bistable.plugins.files.groups import group_names
from bistable.plugins.files.joining import JoinedRows, Part
from bistable.plugins.files.keys import refuse_idle, start_reader
from bistable.plugins.files.limits import SET_KEYS, OptionalPath, PathLike, locate, locate_sets
from bistable.plugins.files.phrases import quoted
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.table.encoding import as_written, encode_features, input_ranges
from bistable.plugins.files.table.features import fit_features
from bistable.plugins.files.table.files import check_format_keys, from_frame, load_table
from bistable.plugins.files.table.layout import Table
from bistable.plugins.files.table.numbers import common_unit, read_numbers, set_decimal_marks
from bistable.plugins.files.table.text import fit_text, text_features

# The keys that the encoding stores, so that `predict` reads new files in the same way.
FORMAT_KEYS = ("decimal", "encoding", "separator", "header", "quotes", "verbatim")


def read_table(
    train: OptionalPath, val: OptionalPath = None, test: OptionalPath = None, **keys: Any
) -> Samples:
    """Return the samples in a user's tables.

    Args:
        train: The training table, whose labels may be wrong.
        val: The table whose labels are trusted.
        test: The table for the final scores.
        **keys: The other keys of `data`, which conf/data/table.yaml describes.
    """
    paths = locate_sets(train, val, test)
    reading = start_reader("table", keys, paths)
    check_format_keys({SET_KEYS[role]: path for role, path in paths.items()}, reading)
    if reading.label:
        reading.wanted.append(reading.label)
    sets = {role: load_table(path, reading, SET_KEYS[role]) for role, path in paths.items()}
    if reading.label is None:
        raise InputError(f"Name the labels with data.label=COLUMN. {sets[Role.TRAIN].contents}")
    return table_samples(sets, reading)


def table_samples(
    sets: dict[Role, Table], reading: Reading, parts: Sequence[Part] | None = None
) -> Samples:
    """Return the samples made from one table for each set. The training table comes first.

    `parts` supply the labels if the tables have no column of them.
    """
    first, *others = tables = list(sets.values())
    uses = _column_uses(first, reading)
    encoding = {key: getattr(reading, key) for key in FORMAT_KEYS}
    encoding |= {"kind": "table", "id": reading.id, "mark": set_decimal_marks(tables)}
    if reading.header is False:  # new rows may lack their label, if that moves no other column
        width = len(first.cells.columns)
        label_is_last = first.cells.columns[-1] == reading.label
        encoding["widths"] = [width, width - 1 if label_is_last else width]
    joined = JoinedRows(parts or [_part(sets, role, reading) for role in sets], encoding, reading)
    rows = joined.train_rows
    encoding["features"] = fit_features(first, uses, rows, reading)
    used = [each["name"] for each in encoding["features"] if uses.get(each["name"]) != "keep"]
    doubt_restated(first.file, _as_codes(first, used).iloc[rows], joined.targets[rows], reading)
    texts = fit_text(encoding, tables, rows, reading) if reading.text else None
    inputs = same = [encode_features(table, encoding, reading) for table in tables]
    written = [as_written(t, encoding, x, reading) for t, x in zip(tables, inputs, strict=True)]
    names = _input_columns(encoding)
    cells = [t.cells[list(map(t.find, names))].set_axis(names, axis=1) for t in tables]
    if texts:
        # A model's features vary with the rest of the batch, so copies are found by a text's hash.
        keys = [hash_array(c[names[0]].to_numpy(object))[:, None].view(np.uint8) for c in cells]
        inputs, same = _side_by_side(texts, inputs), _side_by_side(keys, same)
        written = _side_by_side(keys, written)
    for table in others:
        if extra := [name for name in table.cells.columns if first.find(name) is None]:
            reading.note(f"{table.file}: ignored {quoted(extra)}, which {first.file} lacks.")
    groups = group_names(first, reading, rows) if reading.group else None
    return joined.samples(
        inputs,
        same=same,
        cells=pd.concat(cells, ignore_index=True),
        groups=groups,
        written=written,
        columns=_possible_ids(tables, encoding, reading),
    )


def _as_codes(table: Table, names: list[str]) -> pd.DataFrame:
    """Return these columns with a number for each distinct value, and NaN for a missing one."""
    codes = np.empty((len(names), len(table.cells)))
    for values, name in zip(codes, names, strict=True):
        texts = table.texts[name]
        values[:] = np.where(table.missing[name], np.nan, pc.index_in(texts, texts.unique()))
    return pd.DataFrame(codes.T, columns=names)


def _side_by_side(left: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [np.hstack(pair) for pair in zip(left, right, strict=True)]


def _possible_ids(
    tables: Sequence[Table], encoding: dict[str, Any], reading: Reading
) -> Iterator[Column]:
    """Yield each column that may show which rows belong together, even one that is dropped.

    These are all columns except the labels, `data.trusted`, the text, and numeric columns whose
    names do not suggest an id.
    """
    first, features = tables[0], encoding["features"]
    text_width = len(encoding["text"]["mean"]) if "text" in encoding else 0
    ranges = input_ranges(features, text_width)
    numbers = {feature["name"] for feature in features if "mean" in feature}
    others = {first.find(name) for name in (reading.label, reading.trusted, reading.text) if name}
    names = list(first.cells.columns)
    names += [name for t in tables[1:] for name in t.cells.columns if first.find(name) is None]
    for name in dict.fromkeys(names):
        if name in others or (name in numbers and not named_like_an_id(name)):
            continue
        values = np.concatenate([_column_values(table, name) for table in tables])
        is_id = bool(reading.id) and first.find(str(reading.id)) == name
        yield Column(name, values, is_id, ranges.get(name, range(0)))


def _column_values(table: Table, name: str) -> np.ndarray:
    """Return a column's cells, with "" for a missing one. An absent column gives "" throughout."""
    if (column := table.find(name)) is None:
        return np.full(len(table.cells), "", object)
    return np.where(table.missing[column], "", np.asarray(table.texts[column], object))


def encode_table(encoding: dict[str, Any], data: Any, reading: Reading) -> tuple[np.ndarray, Any]:
    """Return the inputs of new rows, from a path or a DataFrame, and their ids or None."""
    if isinstance(data, pd.DataFrame):
        table = from_frame(data, "The data frame", reading)
    elif isinstance(data, PathLike):
        reading.wanted.extend(_input_columns(encoding))
        table = load_table(locate(data, "the path"), reading)
    else:
        raise InputError("The model was trained on a table: give it a path or a pandas DataFrame.")
    set_decimal_marks([table], encoding.get("mark"))
    inputs = encode_features(table, encoding, reading)
    if text := encoding.get("text"):
        inputs = np.hstack([standardise(text_features(encoding, table, reading), text), inputs])
    column = encoding["id"] and table.find(encoding["id"])
    return inputs, table.cells[column].tolist() if column else None


def _input_columns(encoding: dict[str, Any]) -> list[str]:
    """Return the names of the columns that become inputs. Any column of text comes first."""
    return [each["name"] for each in (encoding.get("text"), *encoding["features"]) if each]


def _column_uses(table: Table, reading: Reading) -> dict[str, str]:
    """Map each column that a key of `data` names to that key, such as "label" or "drop".

    Raise InputError if a column is absent, or if two keys name it that contradict each other.
    """
    if reading.embed and not reading.text:
        raise InputError("data.embed needs a column to embed. Name it with data.text=COLUMN.")
    uses: dict[str, str] = {}
    for key in ("label", "id", "trusted", "group", "text", "keep", "categorical", "drop"):
        given = getattr(reading, key) or []
        for name in [given] if isinstance(given, str) else given:
            column = table.require(name, f"Check data.{key}.")
            earlier = uses.get(column, key)
            if key == "drop" and earlier in ("text", "keep", "categorical"):
                reason = f"data.{earlier} asks for the column {column!r}, and data.drop against it"
                idle = "drop" if earlier == "text" else earlier
                refuse_idle(reading, idle, reason, "Name it in only one of them.")
            if earlier != key and (earlier, key) != ("keep", "categorical") and key != "drop":
                raise _used_twice(table, column, earlier, key)
            uses[column] = key
    if reading.document:  # this column may also be the id, the source or an input
        column = table.require(reading.document, "Check data.document.")
        for key in ("label", "trusted", "text"):
            if (name := getattr(reading, key)) and table.find(name) == column:
                raise _used_twice(table, column, key, "document")
        uses.setdefault(column, "document")
    for column in table.categories:
        uses.setdefault(column, "categorical")
    if reading.drop:
        reading.note(f"Ignored the columns in data.drop: {quoted(reading.drop)}.")
    return uses


def _used_twice(table: Table, column: str, earlier: str, key: str) -> InputError:
    return InputError(
        f"{table.file}: column {column!r} has another use, as data.{earlier}. "
        f"Give data.{key} its own."
    )


def documents_in(table: Table, reading: Reading) -> list[str] | None:
    """Return each row's value in the column `data.document`, if that is set."""
    if not reading.document:
        return None
    cure = "Every file needs the data.document column. A row may leave it empty."
    return list(_column_values(table, table.require(reading.document, cure)))


def _part(sets: dict[Role, Table], role: Role, reading: Reading) -> Part:
    """Return the labels, ids, trusted marks and documents of one set's table."""
    table, first = sets[role], sets[Role.TRAIN]
    label = table.require(str(reading.label), "Every file needs the data.label column.")
    ids = marks = values = None
    if reading.id:
        column = table.find(reading.id)
        ids = table.cells[column].tolist() if column else [""] * len(table.cells)
    if reading.trusted and table is first:
        marks = table.cells[table.find(reading.trusted)].tolist()
    if reading.task == "regression":
        unit = common_unit(first, first.require(str(reading.label), ""))
        values = read_numbers(table, label, unit, reading.decimal)
    labels = table.cells[label].tolist()
    return Part(table.file, role, labels, ids, marks, values, documents_in(table, reading))
