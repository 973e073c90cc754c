"""Reads a sheet of an Excel workbook into a grid of text."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from bistable.errors import Caution, InputError
from bistable.ingest.limits import check_shape
from bistable.ingest.phrases import quoted
from bistable.ingest.table.layout import HEAD, named_header


def read_sheet(
    path: Path, wanted: Collection[str], sheet: str | None, as_text: set[str], notes: list[str]
) -> pd.DataFrame:
    """The grid of `sheet`, or of the one that has a `wanted` column. Fills `Table.as_text`."""
    with (
        warnings.catch_warnings(action="ignore"),  # of styles and other things that are not read
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        sheets = {each.title: each for each in book.worksheets}
        if sheet is None:
            heads = {
                name: list(islice(_rows(each, path, set()), HEAD)) for name, each in sheets.items()
            }
            fitting = [name for name in heads if named_header(heads[name], wanted) is not None]
            sheet = max(
                fitting or heads,
                key=lambda name: (sheets[name].sheet_state == "visible", len(heads[name]) > 3),
            )
            if len(fitting) > 1:
                notes.append(
                    Caution(
                        f"{path} has tables on the sheets {quoted(fitting)}. Only {sheet!r} "
                        "was read; choose another with data.sheet=NAME."
                    )
                )
        elif sheet not in sheets:
            raise InputError(
                f"{path} has no sheet {sheet!r}. Set data.sheet to one of {quoted(sheets)}."
            )
        notes.append(f"{path}: sheet {sheet!r}.")
        return pd.DataFrame(list(_rows(sheets[sheet], path, as_text)), dtype=object)


def _rows(sheet: Any, path: Path, as_text: set[str]) -> Iterator[list[str]]:
    """The rows that have values. A sheet's stated size counts cells that are only formatted."""
    sheet.reset_dimensions()
    count = width = 0
    for row in sheet.iter_rows():
        cells = [_cell_text(cell) for cell in row]
        texts = (cell.value.strip() for cell in row if isinstance(cell.value, str))
        as_text.update(text for text in texts if text[-4:-3] == ".")
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            count, width = count + 1, max(width, len(cells))
            check_shape(path, count, width)
            yield cells


def _cell_text(cell: Any) -> str:
    value = cell.value
    if type(value) is int and set(cell.number_format) == {"0"}:  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)
