"""Reads data frames, and the files that store values with types, into tables of text."""

import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from openpyxl import load_workbook
from pandas.api.types import is_list_like, is_numeric_dtype

from bistable.core.errors import InputError
from bistable.plugins.files.keys import refuse_idle
from bistable.plugins.files.limits import check_bytes, check_file, check_shape
from bistable.plugins.files.packed import unpacked_name
from bistable.plugins.files.phrases import listing, quoted
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.table import layout
from bistable.plugins.files.table.nested import with_fields
from bistable.plugins.files.table.separated import read_separated, read_text

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "excel", ".xlsm": "excel"}
_FORMATS |= {".jsonl": "json", ".ndjson": "json", ".json": "json"}
_KEYS_OF_FORMATS = {
    "encoding": ({"separated", "json"}, "text files"),
    "separator": ({"separated"}, "text such as CSV"),
    "quotes": ({"separated"}, "text such as CSV"),
    "header": ({"separated", "excel"}, "Excel and text such as CSV"),
    "sheet": ({"excel"}, "Excel"),
}
_FORMULA = "\0"  # which no cell can hold
_DAMAGED = (OSError, EOFError, ValueError, LookupError, SyntaxError, zlib.error, zipfile.BadZipFile)


def _format_of(path: Path, suffix: str = "") -> str:
    """Return "parquet", "json", "excel" or "separated", by `suffix` or else the file's ending."""
    suffix = suffix or Path(unpacked_name(path).name.lower().removesuffix(".gzip")).suffix
    return _FORMATS.get(suffix, "separated")


def check_format_keys(paths: dict[str, Path], reading: Reading) -> None:
    """Refuse a key about a format that none of the sets has. `paths` go by the sets' keys."""
    formats = {key: _format_of(path) for key, path in paths.items()}
    for key, (suited, description) in _KEYS_OF_FORMATS.items():
        if getattr(reading, key) is not None and suited.isdisjoint(formats.values()):
            refuse_idle(reading, key, f"it is for {description}, and no set is such a file")
    if isinstance(reading.sheet, dict):
        for key in reading.sheet:
            if formats.get(key) != "excel":
                refuse_idle(reading, f"sheet.{key}", f"data.{key} names no Excel file")


def load_table(
    path: Path, reading: Reading, key: str = "", suffix: str = "", fields: Collection[str] = ()
) -> layout.Table:
    """Return the table in a file, which is that of `data.<key>` if it is one of the sets.

    Args:
        suffix: The ending by which to read the file, in place of its own.
        fields: Dotted names of fields in nested records, which become columns.
    """
    kind = _format_of(path, suffix)
    try:
        check_file(path)
        if kind == "parquet":
            return from_frame(with_fields(_parquet(path), fields, path), str(path), reading)
        if kind == "json":
            return from_frame(with_fields(_records(path, reading), fields), str(path), reading)
        if kind == "separated":
            return read_separated(path, reading)
        grid = _sheet(path, reading, key)
    except InputError:
        raise
    except (*_DAMAGED, pa.ArrowException) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ").rstrip(".")
        raise InputError(
            f"{path} cannot be read as a table: {cause}. Check that it is whole. If it is text, "
            "check data.encoding and data.separator, or read quotes as text: data.quotes=false."
        ) from error
    body, header = layout.cut_table(grid, str(path), reading)
    return layout.name_columns(body, header, str(path), _typed(grid), reading)


def from_frame(frame: pd.DataFrame, file: str, reading: Reading) -> layout.Table:
    """The table in a data frame, with every row. An index that has a name becomes a column."""
    check_shape(file, *frame.shape)
    if levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(levels)
    values = frame.set_axis(range(len(frame.columns)), axis=1)
    grid = layout.trimmed(pd.DataFrame({i: _as_text(cells) for i, cells in values.items()}))
    table = layout.name_columns(grid, list(frame.columns), file, _typed(values), reading)
    objects = ((name, cells) for name, cells in frame.items() if cells.dtype == object)
    table.nested = [str(name) for name, cells in objects if any(map(is_list_like, cells))]
    return table


def _typed(values: pd.DataFrame) -> dict[Any, set[str]]:
    return {
        i: {c.strip() for c in cells.to_numpy() if isinstance(c, str) and c.strip()[-4:-3] == "."}
        for i, cells in values.items()
        if not is_numeric_dtype(cells)
    }


def _as_text(column: pd.Series) -> Any:
    with suppress(pa.ArrowException, OverflowError):  # values of mixed types, or lists
        values = pa.array(column, from_pandas=True)
        if values.type == pa.float64() or pa.types.is_decimal(values.type):
            with suppress(pa.ArrowInvalid):  # whole numbers keep all their digits, as ids need
                values = values.cast(pa.int64())
        return pd.array(values.cast(pa.large_string()), dtype=layout.TEXT)
    return pd.Series(column.tolist(), dtype=object).map(str, na_action="ignore").array


def _records(path: Path, reading: Reading) -> pd.DataFrame:
    """pandas' own reader turns the id "007" into 7, or rounds long ids where one is missing."""
    records = []
    for number, line in enumerate(read_text(path, reading).splitlines(), 1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError):
            raise InputError(
                f"{path}, line {number} is not one JSON object. Correct it, or save the table "
                'with to_json(path, orient="records", lines=True).'
            ) from None
    check_shape(path, len(records), len(set().union(*records)))
    return pd.DataFrame(records, dtype=object)


def _parquet(path: Path) -> pd.DataFrame:
    about = pq.read_metadata(path)
    check_shape(path, about.num_rows, about.num_columns)
    groups = [about.row_group(i) for i in range(about.num_row_groups)]
    check_bytes(path, sum(group.total_byte_size for group in groups))
    fields = about.schema.to_arrow_schema()
    nested = [f.name for f in fields if pa.types.is_nested(getattr(f.type, "storage_type", f.type))]
    flat = [name for name in fields.names if name not in nested]
    # A file holds each text once, however many rows repeat it, so it is first read like that.
    # Only a delta encoding rules this out, and is measured as it expands.
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    delta = {chunk.path_in_schema for chunk in chunks if "DELTA" in str(chunk.encodings)}
    batches, size = [], 0
    with pq.ParquetFile(path, read_dictionary=list(set(flat) - delta)) as file:
        for batch in file.iter_batches(1024 if delta else 2**16, columns=flat):
            check_bytes(path, size := size + sum(map(_expanded, batch.columns)))
            batches.append(batch)
    table = pa.Table.from_batches(batches) if batches else fields.empty_table()
    frame = table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
    for index in (fields.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):  # a range, of which pandas stores only the ends
            ids = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            frame = frame.set_axis(ids) if len(ids) == len(frame) else frame
    return frame.assign(**{name: [()] * len(frame) for name in nested})


def _expanded(values: pa.Array) -> int:
    if not pa.types.is_dictionary(values.type):
        return int(values.nbytes)
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)


def _sheet(path: Path, reading: Reading, key: Any) -> pd.DataFrame:
    """The grid of the set's `data.sheet`, or of the one that has a wanted column."""
    with warnings.catch_warnings(action="ignore"):  # of styles and other things that are not read
        file = io.BytesIO(path.read_bytes())
        results, book = (load_workbook(file, read_only=True, data_only=b) for b in (True, False))
        given = reading.sheet.get(key) if isinstance(reading.sheet, dict) else reading.sheet
        sheets = {each.title: each for each in results.worksheets}
        name = _fitting(sheets, path, reading) if given is None else str(given)
        if name not in sheets:
            raise InputError(f"{path} has no sheet {name!r} (data.sheet), only {quoted(sheets)}.")
        reading.note(f"{path}: sheet {name!r} (data.sheet).")
        grid = _grid(book[name], path)
        if (formulas := grid.eq(_FORMULA)).any(axis=None):
            grid = _grid(sheets[name], path)
            if (lost := (formulas & grid.reindex_like(formulas).isna()).any(axis=1)).any():
                found = f"{path}: formulas without a saved result count as empty in line"
                reading.doubt("formulas", f"{found} {listing(lost.index[lost] + 1, 5)}")
    return grid


def _fitting(sheets: dict[str, Any], path: Path, reading: Reading) -> str:
    ranks = {}
    for name, sheet in sheets.items():
        head = [list(map(str, row.values())) for _, row in islice(_rows(sheet, path), layout.HEAD)]
        fits = layout.named_header(head, reading.wanted) is not None
        ranks[name] = fits, sheet.sheet_state == "visible", len(head) > 3
    first, *others = [name for name in ranks if ranks[name] == max(ranks.values())]
    if others and ranks[first][0]:
        reading.doubt("sheets", f"{path}: sheet {first!r} is read, but not {quoted(others)}")
    return first


def _grid(sheet: Any, path: Path) -> pd.DataFrame:
    rows = dict(_rows(sheet, path))
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object).sort_index(axis=1)


def _rows(sheet: Any, path: Path) -> Iterator[tuple[int, dict[int, str | float]]]:
    """Only the cells that have values, by row and column, so that a far one costs nothing."""
    sheet.reset_dimensions()
    count, columns = 0, set[int]()
    for row in filter(None, sheet.iter_rows()):
        if filled := [c for c in row if c.value not in (None, "") or c.data_type == "str"]:
            columns.update(cells := {cell.column - 1: _value(cell) for cell in filled})
            check_shape(path, count := count + 1, len(columns))
            yield filled[0].row - 1, cells


def _value(cell: Any) -> str | float:
    value = _FORMULA if cell.data_type == "f" else "" if cell.value is None else cell.value
    if type(value) is int and set(cell.number_format) == {"0"}:  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    return value if isinstance(value, float) else str(value)
