"""Loading a file or a DataFrame as a `Table`, whose cells are all text.

Parquet, JSON Lines and Excel are read here, and CSV and similar text in `separated.py`.
"""

import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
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
# For each key of `data` that only some formats use: those formats, and what messages call them.
_KEYS_OF_FORMATS = {
    "encoding": ({"separated", "json"}, "text files"),
    "separator": ({"separated"}, "text such as CSV"),
    "quotes": ({"separated"}, "text such as CSV"),
    "header": ({"separated", "excel"}, "Excel and text such as CSV"),
    "sheet": ({"excel"}, "Excel"),
}
_FORMULA = "\0"  # marks a cell that holds a formula; no real cell can hold this character
_DAMAGED = (OSError, EOFError, ValueError, LookupError, SyntaxError, zlib.error, zipfile.BadZipFile)


def _format_of(path: Path, suffix: str = "") -> str:
    """Return "parquet", "json", "excel" or "separated", by `suffix` or else the file's ending."""
    suffix = suffix or Path(unpacked_name(path).name.lower().removesuffix(".gzip")).suffix
    return _FORMATS.get(suffix, "separated")


def check_format_keys(paths: dict[str, Path], reading: Reading) -> None:
    """Raise InputError for a key, such as `data.sheet`, about a format that no set has.

    `paths` maps "train", "val" and "test" to the files that were given.
    """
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
    """Return the table in a file. Raise InputError if it cannot be read.

    Args:
        path: The file.
        reading: The keys of `data`.
        key: "train", "val" or "test" if the file is one of the sets, to choose its `data.sheet`.
        suffix: The suffix that decides the format, in place of the file's own.
        fields: Dotted names of fields in nested records, which become columns.
    """
    kind = _format_of(path, suffix)
    try:
        check_file(path)
        if kind == "parquet":
            return from_frame(with_fields(_read_parquet(path), fields, path), str(path), reading)
        if kind == "json":
            return from_frame(
                with_fields(_read_json_lines(path, reading), fields), str(path), reading
            )
        if kind == "separated":
            return read_separated(path, reading)
        grid = _read_sheet(path, reading, key)
    except InputError:
        raise
    except (*_DAMAGED, pa.ArrowException) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ").rstrip(".")
        raise InputError(
            f"{path} cannot be read as a table: {cause}. Check that it is whole. If it is text, "
            "check data.encoding and data.separator, or read quotes as text: data.quotes=false."
        ) from error
    body, header = layout.cut_table(grid, str(path), reading)
    return layout.name_columns(
        body, header, str(path), _numbers_as_text(dict(grid.items())), reading
    )


def from_frame(frame: pd.DataFrame, file: str, reading: Reading) -> layout.Table:
    """Return a DataFrame as a `Table`, with every row. An index with a name becomes a column."""
    check_shape(file, *frame.shape)
    if levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(levels)
    values = dict(enumerate(cells for _, cells in frame.items()))
    texts = {i: _as_text(cells) for i, cells in values.items()}
    grid = layout.trimmed(texts, pd.RangeIndex(len(frame)))
    table = layout.name_columns(grid, list(frame.columns), file, _numbers_as_text(values), reading)
    objects = (cells for cells in values.values() if cells.dtype == object)
    table.nested = [str(cells.name) for cells in objects if any(map(is_list_like, cells))]
    return table


def _numbers_as_text(values: Mapping[Any, pd.Series]) -> dict[Any, set[str]]:
    """Return each column's cells that look like 1.234, and are stored as text and not as numbers.

    In such a cell, the point may separate thousands. In a stored number, it cannot.
    """
    return {
        i: {cell.strip() for cell in cells.to_numpy() if _has_point_before_three(cell)}
        for i, cells in values.items()
        if not is_numeric_dtype(cells)
    }


def _has_point_before_three(cell: object) -> bool:
    """Return whether a cell is text that ends in a point and three more characters."""
    return isinstance(cell, str) and cell.strip()[-4:-3] == "."


def _as_text(column: pd.Series) -> Any:
    """Return a column's values as an array of text. Missing values stay missing."""
    with suppress(pa.ArrowException, OverflowError):  # values of mixed types, or lists
        values = pa.array(column, from_pandas=True)
        if values.type == pa.float64() or pa.types.is_decimal(values.type):
            with suppress(pa.ArrowInvalid):  # whole numbers keep all their digits, as ids need
                values = values.cast(pa.int64())
        return values.cast(pa.large_string())
    return pd.Series(column.tolist(), dtype=object).map(str, na_action="ignore").array


def _read_json_lines(path: Path, reading: Reading) -> pd.DataFrame:
    """Return the records of a JSON Lines file.

    pandas' own reader is not used: it turns the id "007" into 7, and rounds long ids if one is
    missing.
    """
    records = []
    for number, line in enumerate(read_text(path, reading).splitlines(), 1):
        try:
            if line.strip():
                records.append({**json.loads(line)})  # a TypeError unless it is an object
        except (ValueError, TypeError):
            raise InputError(
                f"{path}, line {number} is not one JSON object. Correct it, or save the table "
                'with to_json(path, orient="records", lines=True).'
            ) from None
    check_shape(path, len(records), len(set().union(*records)))
    return pd.DataFrame(records, dtype=object)


def _read_parquet(path: Path) -> pd.DataFrame:
    """Return the table in a Parquet file, after checking its size. Nested columns hold ()."""
    metadata = pq.read_metadata(path)
    check_shape(path, metadata.num_rows, metadata.num_columns)
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    check_bytes(path, sum(group.total_byte_size for group in groups))
    fields = metadata.schema.to_arrow_schema()
    nested = [f.name for f in fields if pa.types.is_nested(getattr(f.type, "storage_type", f.type))]
    flat = [name for name in fields.names if name not in nested]
    # Parquet stores a repeated text once, so a small file can expand hugely. Reading columns as
    # dictionaries shows their full size without expanding them. A column with a delta encoding
    # cannot be read so, and is measured in small batches as it expands.
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    delta = {chunk.path_in_schema for chunk in chunks if "DELTA" in str(chunk.encodings)}
    batches, size = [], 0
    with pq.ParquetFile(path, read_dictionary=list(set(flat) - delta)) as file:
        for batch in file.iter_batches(1024 if delta else 2**16, columns=flat):
            size += sum(map(_expanded_bytes, batch.columns))
            check_bytes(path, size)
            batches.append(batch)
    table = pa.Table.from_batches(batches) if batches else fields.empty_table()
    frame = table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
    for index in (fields.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):  # a range, of which pandas stores only the ends
            ids = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            frame = frame.set_axis(ids) if len(ids) == len(frame) else frame
    return frame.assign(**{name: [()] * len(frame) for name in nested})


def _expanded_bytes(values: pa.Array) -> int:
    """Return the bytes that a column takes once its dictionary of values is expanded."""
    if not pa.types.is_dictionary(values.type):
        return int(values.nbytes)
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)


def _read_sheet(path: Path, reading: Reading, key: Any) -> pd.DataFrame:
    """Return the cells of the set's `data.sheet`, or else of the sheet that fits best."""
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles, which are not read
        file = io.BytesIO(path.read_bytes())
        results = load_workbook(file, read_only=True, data_only=True)
        with_formulas = load_workbook(file, read_only=True, data_only=False)
        given = reading.sheet.get(key) if isinstance(reading.sheet, dict) else reading.sheet
        sheets = {each.title: each for each in results.worksheets}
        name = _best_sheet(sheets, path, reading) if given is None else str(given)
        if name not in sheets:
            raise InputError(f"{path} has no sheet {name!r} (data.sheet), only {quoted(sheets)}.")
        reading.note(f"{path}: sheet {name!r} (data.sheet).")
        grid = _grid(with_formulas[name], path)
        formulas = grid.eq(_FORMULA)
        if formulas.any(axis=None):
            grid = _grid(sheets[name], path)
            unsaved = (formulas & grid.reindex_like(formulas).isna()).any(axis=1)
            if unsaved.any():
                finding = f"{path}: formulas without a saved result count as empty in line"
                reading.doubt("formulas", f"{finding} {listing(unsaved.index[unsaved] + 1, 5)}")
    return grid


def _best_sheet(sheets: dict[str, Any], path: Path, reading: Reading) -> str:
    """Return the name of the sheet that most likely holds the table.

    Prefer one that has a wanted column, then a visible one, and then one with more than three rows.
    Raise a doubt if several with a wanted column tie.
    """
    ranks = {}
    for name, sheet in sheets.items():
        head = [
            list(map(str, row.values())) for _, row in islice(_rows(sheet, path), layout.HEAD_ROWS)
        ]
        fits = layout.named_header(head, reading.wanted) is not None
        ranks[name] = fits, sheet.sheet_state == "visible", len(head) > 3
    first, *others = [name for name in ranks if ranks[name] == max(ranks.values())]
    if others and ranks[first][0]:
        reading.doubt("sheets", f"{path}: sheet {first!r} is read, but not {quoted(others)}")
    return first


def _grid(sheet: Any, path: Path) -> pd.DataFrame:
    """Return a sheet's cells that have values, labelled by their row and column from 0."""
    rows = dict(_rows(sheet, path))
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object).sort_index(axis=1)


def _rows(sheet: Any, path: Path) -> Iterator[tuple[int, dict[int, str | float]]]:
    """Yield the number of each row that has values, and those values by their column.

    Empty cells are left out, so that one stray cell far from the table takes no memory.
    """
    sheet.reset_dimensions()
    count, columns = 0, set[int]()
    for row in filter(None, sheet.iter_rows()):
        if filled := [c for c in row if c.value not in (None, "") or c.data_type == "str"]:
            cells = {cell.column - 1: _value(cell) for cell in filled}
            columns.update(cells)
            count += 1
            check_shape(path, count, len(columns))
            yield filled[0].row - 1, cells


def _value(cell: Any) -> str | float:
    """Return an Excel cell's value as a float or as text, or `_FORMULA` if it holds a formula."""
    if cell.data_type == "f":
        return _FORMULA
    value = "" if cell.value is None else cell.value
    if type(value) is int and set(cell.number_format) == {"0"}:  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    return value if isinstance(value, float) else str(value)
