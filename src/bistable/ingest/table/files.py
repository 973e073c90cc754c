"""Reads CSV, TSV, Parquet and Excel files, and data frames, into tables of text."""

from __future__ import annotations

import codecs
import csv
import io
import zipfile
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.utils.exceptions import InvalidFileException

from bistable.errors import Caution, InputError
from bistable.ingest.limits import check_bytes, check_file, check_shape
from bistable.ingest.phrases import quoted
from bistable.ingest.table.excel import read_sheet
from bistable.ingest.table.layout import (
    HEAD,
    TEXT,
    Table,
    cut_table,
    name_columns,
    named_header,
)

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_FORMATS = "Save it as CSV (UTF-8), TSV, Parquet or .xlsx. NPZ files need data=arrays."
_DAMAGED = (
    OSError,
    ValueError,
    KeyError,
    SyntaxError,
    csv.Error,
    zipfile.BadZipFile,
    pa.ArrowException,
    InvalidFileException,
)


def load_table(
    path: Path, wanted: Collection[str], notes: list[str], sheet: str | None = None
) -> Table:
    """The table in a file. Its header is recognised by one of the `wanted` column names."""
    as_text: set[str] = set()
    try:
        check_file(path)
        suffix = path.suffix.lower()
        if suffix in (".parquet", ".pq"):
            return _parquet(path, notes)
        if suffix in (".xlsx", ".xlsm"):
            grid, separator = read_sheet(path, wanted, sheet, as_text, notes), None
        else:
            grid, separator = _text(path, wanted, notes)
    except InputError:
        raise
    except _DAMAGED as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise InputError(
            f"{path} cannot be read as a table: {cause.rstrip('.')}. Check that it is whole and "
            f"that its quotes and separators match. {_FORMATS}"
        ) from error
    cells = cut_table(_trimmed(grid), str(path), wanted, notes)
    return Table(str(path), cells, separator, as_text)


def from_frame(frame: pd.DataFrame, file: str, notes: list[str]) -> Table:
    """The table in a data frame, with every row. An index that has a name becomes a column."""
    check_shape(file, *frame.shape)
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    header = [str(name) for name in frame.columns]
    grid = pd.DataFrame({i: _as_text(frame.iloc[:, i]) for i in range(len(header))})
    return Table(file, name_columns(_trimmed(grid), header, file, notes))


def _as_text(column: pd.Series) -> Any:
    try:
        return pd.array(pa.array(column, from_pandas=True).cast(pa.large_string()), dtype=TEXT)
    except pa.ArrowException:  # values of mixed types, or lists
        return column.astype(object).map(str, na_action="ignore").astype(TEXT).array


def _trimmed(grid: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({i: cells.astype(TEXT).fillna("").str.strip() for i, cells in grid.items()})


def _parquet(path: Path, notes: list[str]) -> Table:
    with pq.ParquetFile(path) as file:
        about = file.metadata
        check_shape(path, about.num_rows, about.num_columns)
        groups = range(about.num_row_groups)
        check_bytes(path, sum(about.row_group(i).total_byte_size for i in groups))
        fields = list(file.schema_arrow)
        if nested := [field.name for field in fields if pa.types.is_nested(field.type)]:
            notes.append(
                Caution(
                    f"{path}: dropped {quoted(nested)}, whose cells hold lists or records. "
                    "Give each value a column, or use data=arrays."
                )
            )
        table = file.read([field.name for field in fields if field.name not in nested])
    frame = table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
    return from_frame(frame, str(path), notes)


def _as_utf8(path: Path) -> tuple[bytes, str]:
    """The file's text and its encoding. Valid UTF-8 is UTF-8: a statistical guess can differ."""
    raw = path.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if wide else ["utf-8", "cp1252"]:
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := raw.decode(encoding)):
                return text.lstrip("\ufeff").encode(), encoding
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {_FORMATS}")


def _text(path: Path, wanted: Collection[str], notes: list[str]) -> tuple[pd.DataFrame, str]:
    data, encoding = _as_utf8(path)

    heads = {separator: _head(data, separator) for separator in _SEPARATORS}
    separator = max(heads, key=lambda separator: _fit(heads[separator], wanted))
    width = max(map(len, heads[separator]), default=0)
    check_shape(path, max(data.count(b"\n"), data.count(b"\r")) - HEAD, width)
    notes.append(f"{path}: {encoding} text, separated by {_SEPARATORS[separator]}.")
    # The spare column catches cells beyond the header, which pandas can drop without a word.
    grid = pd.read_csv(
        io.BytesIO(data),
        sep=separator,
        header=None,
        names=range(width + 1),
        dtype=TEXT,
        na_filter=False,
        skipinitialspace=True,
    )
    return grid, separator


def _head(data: bytes, separator: str) -> list[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return list(islice(filter(None, rows), HEAD))
    except csv.Error:  # a field beyond the module's limit, as the wrong separator makes them
        return []


def _fit(rows: list[list[str]], wanted: Collection[str]) -> tuple[bool, int]:
    """How well a separator split `rows`: is there a header, and how many rows are alike?"""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return named_header(rows, wanted) is not None, max(widths.values(), default=0)
