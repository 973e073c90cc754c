"""Reads text whose cells are separated by a character, such as CSV."""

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
    HEAD,
    TEXT,
    Table,
    cut_table,
    name_columns,
    named_header,
)

_SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}


def read_text(path: Path, reading: Reading) -> bytes:
    """The file's text, in UTF-8. Its lines are counted before it is held in memory."""
    with open_unpacked(path) as file:
        lines = size = 0
        while piece := file.read(2**22):
            lines += max(piece.count(b"\n"), piece.count(b"\r"))
            check_shape(path, lines - 1)
            check_bytes(path, size := size + len(piece))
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
    data = read_text(path, reading)
    given = reading.separator and _SEPARATORS.get(reading.separator, reading.separator)
    if given and len(given := given.replace("\\t", "\t")) != 1:
        raise InputError(f"data.separator must be one character, or {', '.join(_SEPARATORS)}.")
    quoting = csv.QUOTE_NONE if reading.quotes is False else csv.QUOTE_MINIMAL
    alone = re.match(rb"[\w-]+(?=[\r\n])", data)  # a header of one name, above free text
    if not given and alone and named_header([[alone[0].decode()]], reading.wanted) is not None:
        given = ","
    dialect: dict[str, Any] = {"skipinitialspace": True, "quoting": quoting}
    heads = {
        s: list(islice(filter(None, _rows(data, s, dialect)), HEAD))
        for s in ([given] if given else _SEPARATORS.values())
    }
    separator = max(heads, key=lambda s: _fit(heads[s], s, reading))
    width = max(map(len, heads[separator]), default=0)
    check_shape(path, max(data.count(b"\n"), data.count(b"\r")) - 1, width)
    reading.note(f"{path}: cells are separated by {separator!r} (data.separator).")
    grid = pd.read_csv(
        io.BytesIO(data),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        names=range(width + 1),  # one more, as pandas can drop cells beyond them without a word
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
    # pandas fills a short row up at its end, though any of its cells may be the one that it lacks.
    last = max((i for i, name in enumerate(header) if name != ""), default=0)
    short = body.iloc[:, last].eq("").to_numpy(dtype=bool)
    if short.any() and separator != " ":
        lengths = pd.Series(map(len, _rows(data, separator, dialect)), dtype=float)
        # A line of one cell is a remark, which is left out unless that cell is needed.
        fewest = 1 if named_header([[str(header[0])]], reading.wanted) is not None else 2
        short = lengths.reindex(body.index).between(fewest, last).to_numpy()
    if short.any():
        rows = listing(np.flatnonzero(short) + 1, 5)
        found = f"{path} has too few cells in row {rows}, so values may stand under the wrong names"
        if separator == " ":
            raise InputError(
                f"{found}. Write NA for each missing value, put quotes around names with spaces, "
                "and remove a # in front of the header."
            )
        reading.doubt("short_rows", found)
    return table


def _rows(data: bytes, separator: str, dialect: dict[str, Any]) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    with suppress(csv.Error):  # a field beyond the module's limit, as the wrong separator makes
        yield from csv.reader(lines, delimiter=separator, **dialect)


def _fit(rows: list[list[str]], separator: str, reading: Reading) -> tuple[bool, float]:
    """Is there a header, and how many rows are alike? Spaces are the last resort."""
    alike = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    named = reading.header is not False and named_header(rows, reading.wanted) is not None
    return named, alike / 2 if separator == " " else alike


def _check_quotes(
    grid: pd.DataFrame, path: Path, separator: str, widths: set[int], reading: Reading
) -> None:
    """Object to cells of several lines that look like rows: a stray quote makes those."""
    long = {i: cells[cells.str.contains("[\r\n]", na=False)] for i, cells in grid.items()}
    spans = sorted((row, i, cell) for i, cells in long.items() for row, cell in cells.items())
    values = set(grid.to_numpy(object, na_value="").ravel()) - {""} if spans else set()
    suspects, extra = [], 0
    for row, column, cell in spans:
        first, *whole, _ = [line.count(separator) + 1 for line in re.split("[\r\n]+", cell)]
        if separator in cell and ({column + first, *whole} <= widths or separator.isspace()):
            is_prose = values.isdisjoint(re.split(f"[\r\n{re.escape(separator)}]", cell))
            suspects.append((is_prose, row + extra + 1))
        extra += len(re.findall("\r\n?|\n", cell))
    for is_prose, line in sorted(suspects)[:1]:
        found = f"{path}, line {line}: a quote opens a cell whose lines look like rows"
        reading.doubt("quotes", found, rare=is_prose and len(suspects) <= len(spans) / 2)
