"""Reading text whose cells are separated by a character, such as CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import ftfy
import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.plugins.files.limits import check_bytes, check_shape
from bistable.plugins.files.packed import open_unpacked
from bistable.plugins.files.phrases import listing
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.table.layout import (
    HEAD_ROWS,
    TEXT,
    Table,
    cut_table,
    name_columns,
    named_header,
)

_SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}


def read_text(path: Path, reading: Reading) -> bytes:
    """Return a file's text, encoded as UTF-8. Its size is checked before it is held in memory."""
    with open_unpacked(path) as file:
        lines = size = 0
        while piece := file.read(2**22):
            lines += max(piece.count(b"\n"), piece.count(b"\r"))
            check_shape(path, lines - 1)
            size += len(piece)
            check_bytes(path, size)
    with open_unpacked(path) as file:
        raw = file.read()
    given = reading.encoding
    text, encoding = (raw.decode(given), given) if given else ftfy.guess_bytes(raw)
    if "\0" in text:
        raise InputError(
            f"{path} is not text: it has zero bytes. Save it as CSV, JSON Lines, Parquet or "
            ".xlsx, or set data.encoding. NPZ and NPY files need data=arrays."
        )
    if not given and not encoding.startswith("utf"):
        name = encoding.removeprefix("sloppy-")
        reading.note(f"{path} was read as {name}. If letters look wrong, set data.encoding.")
    return text.lstrip("\ufeff").encode()


def read_separated(path: Path, reading: Reading) -> Table:
    """Return the table in a text file. Its separator and header are guessed unless given."""
    data = read_text(path, reading)
    given = _known_separator(data, reading)
    quoting = csv.QUOTE_NONE if reading.quotes is False else csv.QUOTE_MINIMAL
    dialect: dict[str, Any] = {"skipinitialspace": True, "quoting": quoting}
    candidates = [given] if given else list(_SEPARATORS.values())
    heads = {s: list(islice(filter(None, _rows(data, s, dialect)), HEAD_ROWS)) for s in candidates}
    separator = max(heads, key=lambda s: _separator_score(heads[s], s, reading))
    width = max(map(len, heads[separator]), default=0)
    check_shape(path, max(data.count(b"\n"), data.count(b"\r")) - 1, width)
    reading.note(f"{path}: cells are separated by {separator!r} (data.separator).")
    grid = pd.read_csv(
        io.BytesIO(data),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        names=range(width + 1),  # one more, since pandas may silently drop surplus cells
        dtype=TEXT,
        na_filter=False,
        skip_blank_lines=False,
        **dialect,
    )
    if reading.quotes is None and b'"' in data:
        _check_quotes(grid, path, separator, set(map(len, heads[separator])) - {1}, reading)
    body, header = cut_table(grid, str(path), reading)
    table = name_columns(body, header, str(path), {}, reading)
    table.separator = separator
    _check_short_rows(data, body, header, separator, dialect, path, reading)
    return table


def _known_separator(data: bytes, reading: Reading) -> str | None:
    """Return the character that `data.separator` names, or None if it has to be guessed."""
    if reading.separator:
        given = _SEPARATORS.get(reading.separator, reading.separator).replace("\\t", "\t")
        if len(given) != 1:
            raise InputError(f"data.separator must be one character, or {', '.join(_SEPARATORS)}.")
        return given
    # A header of one name stands above free text, whose spaces must not be taken for separators.
    only_name = re.match(rb"[\w-]+(?=[\r\n])", data)
    if only_name and named_header([[only_name[0].decode()]], reading.wanted) is not None:
        return ","
    return None


def _check_short_rows(
    data: bytes,
    body: pd.DataFrame,
    header: Any,
    separator: str,
    dialect: dict[str, Any],
    path: Path,
    reading: Reading,
) -> None:
    """Raise a doubt if a row has fewer cells than the header.

    pandas pads such a row at its end, although the missing cell may be any of them.
    """
    last = max((i for i, name in enumerate(header) if name != ""), default=0)
    short = body.iloc[:, last].eq("").to_numpy(dtype=bool)
    if short.any() and separator != " ":
        lengths = pd.Series(map(len, _rows(data, separator, dialect)), dtype=float)
        # A line of one cell is a remark, which is left out unless that cell is needed.
        fewest = 1 if named_header([[str(header[0])]], reading.wanted) is not None else 2
        short = lengths.reindex(body.index).between(fewest, last).to_numpy()
    if short.any():
        rows = listing(np.flatnonzero(short) + 1, 5)
        harm = "values may stand under the wrong names"
        finding = f"{path} has too few cells in row {rows}, so {harm}"
        if separator == " ":
            raise InputError(
                f"{finding}. Write NA for each missing value, put quotes around names with spaces, "
                "and remove a # in front of the header."
            )
        reading.doubt("short_rows", finding)


def _rows(data: bytes, separator: str, dialect: dict[str, Any]) -> Iterator[list[str]]:
    """Yield the cells of each row, and stop at the first row that cannot be parsed."""
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    with suppress(csv.Error):  # a field beyond the module's limit, as the wrong separator makes
        yield from csv.reader(lines, delimiter=separator, **dialect)


def _separator_score(rows: list[list[str]], separator: str, reading: Reading) -> tuple[bool, float]:
    """Score a separator by the first `rows` that it gives. A higher score is better.

    The score is whether there is a header with a wanted name, and then how many rows have the same
    width. That count is halved for a space, which is the last resort.
    """
    alike = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    named = reading.header is not False and named_header(rows, reading.wanted) is not None
    return named, alike / 2 if separator == " " else alike


def _check_quotes(
    grid: pd.DataFrame, path: Path, separator: str, widths: set[int], reading: Reading
) -> None:
    """Raise a doubt if a cell has several lines that look like rows, as a stray quote causes.

    `widths` are the numbers of cells that the file's first rows have.
    """
    multiline = {i: cells[cells.str.contains("[\r\n]", na=False)] for i, cells in grid.items()}
    spans = sorted((row, i, cell) for i, cells in multiline.items() for row, cell in cells.items())
    values = set(grid.to_numpy(object, na_value="").ravel()) - {""} if spans else set()
    suspects, extra_lines = [], 0
    for row, column, cell in spans:
        first, *middle, _ = [line.count(separator) + 1 for line in re.split("[\r\n]+", cell)]
        if separator in cell and ({column + first, *middle} <= widths or separator.isspace()):
            is_prose = values.isdisjoint(re.split(f"[\r\n{re.escape(separator)}]", cell))
            suspects.append((is_prose, row + extra_lines + 1))
        extra_lines += len(re.findall("\r\n?|\n", cell))
    if suspects:
        is_prose, line = min(suspects)
        finding = f"{path}, line {line}: a quote opens a cell whose lines look like rows"
        reading.doubt("quotes", finding, rare=is_prose and len(suspects) <= len(spans) / 2)
