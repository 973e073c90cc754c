"""Finds the table in a grid of text: its header, its columns and its rows of data."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bistable.errors import Caution, InputError, did_you_mean
from bistable.ingest.labels import fold
from bistable.ingest.phrases import counted, quote, quoted

TEXT = "string[pyarrow]"
HEAD = 50  # how many rows are searched for the header
_TOTALS = {"total", "totals", "grandtotal", "sum"}
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def name_key(name: str) -> str:
    """What "Petal Length", "petal_length" and "petalLength" have in common."""
    return re.sub(r"[\s_:-]", "", fold(name))


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of one file as trimmed text, with "" for an empty one.

    `separator` is that of a text file. Other formats have none, and store numbers as numbers,
    except for those in `as_text`: cells like 1.234 that a sheet holds as text.
    """

    file: str
    cells: pd.DataFrame
    separator: str | None = None
    as_text: Collection[str] = ()

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key: dict[str, list[str]] = {}
        for name in self.cells.columns:
            by_key.setdefault(name_key(name), []).append(name)
        return by_key

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs just in case or spacing."""
        if name in self.cells.columns:
            return name
        near = self._by_key.get(name_key(name), [])
        return near[0] if len(near) == 1 else None

    def require(self, name: str, cure: str) -> str:
        if (found := self.find(name)) is None:
            raise InputError(
                f"{self.file} has no column {name!r}.{did_you_mean(name, self.cells.columns)} "
                f"Its columns are {quoted(self.cells.columns, 30)}. {cure}"
            )
        return found


def named_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int | None:
    """The first row that is about as wide as the table and holds one of the `wanted` names."""
    keys = {name_key(name) for name in wanted}
    return next((i for i in _wide(rows) if any(c and name_key(c) in keys for c in rows[i])), None)


def _wide(rows: Sequence[Sequence[str]]) -> list[int]:
    filled = [sum(map(bool, row)) for row in rows]
    half = max(filled, default=0) / 2
    return [i for i, count in enumerate(filled) if count > half]


def cut_table(
    grid: pd.DataFrame, file: str, wanted: Collection[str], notes: list[str]
) -> pd.DataFrame:
    """The rows of data in `grid`, under the names in its header."""
    grid = grid[_filled(grid)]
    if grid.empty:
        raise InputError(f"{file} has no values. Save the table again.")
    head = grid.head(HEAD).to_numpy(dtype=object).tolist()
    top = named_header(head, wanted)
    top = _wide(head)[0] if top is None else top
    header = head[top]
    if top:
        title = next(filter(None, head[0]))
        notes.append(f"{file}: skipped {counted(top, 'row')} above the header: {quote(title)}.")
    body = grid.iloc[top + 1 :]
    repeats = _repeats(body, header)
    if len(repeats):
        notes.append(f"{file}: skipped {counted(len(repeats), 'repeat')} of the header.")
        body = body.drop(index=repeats)
    if len(body) > 2 and _starts_with_units(body):
        units = quoted(filter(None, body.iloc[0]), 4)
        notes.append(Caution(f"{file}: skipped the row below the header as units: {units}."))
        body = body.iloc[1:]
    if len(body) > 2 and _ends_with_totals(body):
        notes.append(Caution(f"{file}: skipped the last row, which holds totals."))
        body = body.iloc[:-1]
    return name_columns(body, header, file, notes)


def name_columns(
    body: pd.DataFrame, header: Sequence[str], file: str, notes: list[str]
) -> pd.DataFrame:
    """`body` under the names in `header`, less the columns that have no name."""
    if body.empty:
        raise InputError(f"{file} has no rows below its header. Add the data, or check the path.")
    names = [" ".join(name.split()) for name in header]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(
            f"{file} has several columns named {quoted(twice)}. "
            "The table needs a header that gives each column a name of its own."
        )
    named = [i for i, name in enumerate(names) if name]
    for i in sorted(set(range(len(names))) - set(named)):
        if not len(rows := np.flatnonzero(body.iloc[:, i] != "")):
            continue
        if i > max(named, default=0):
            raise InputError(
                f"{file}, row {rows[0] + 1}: {quote(body.iloc[rows[0], i])} stands in column "
                f"{i + 1}, beyond the header. Name that column, or put quotes around the cell "
                "of that row that contains the separator."
            )
        if i < min(named, default=1):
            notes.append(f"{file}: dropped column {i + 1}, an index without a name.")
        else:
            notes.append(Caution(f"{file}: dropped column {i + 1}, which has no name."))
    return body.iloc[:, named].set_axis([names[i] for i in named], axis=1).reset_index(drop=True)


def _filled(grid: pd.DataFrame) -> np.ndarray:
    filled = np.zeros(len(grid), dtype=bool)
    for _, column in grid.items():
        filled |= (column != "").to_numpy(dtype=bool)
    return filled


def _repeats(body: pd.DataFrame, header: Sequence[str]) -> pd.Index:
    """The rows that say the header again, as they do in files that were pasted together."""
    same = np.ones(len(body), dtype=bool)
    for (_, column), name in zip(body.items(), header, strict=True):
        if same.any():
            same &= (column == name).to_numpy(dtype=bool)
    return body.index[same]


def _starts_with_units(body: pd.DataFrame) -> bool:
    """Whether the first row has words above numbers, and nothing in common with other rows."""
    first, second = body.iloc[0].tolist(), body.iloc[1].tolist()
    return (
        not any(re.search(r"\d", cell) and not re.search(r"[^\W\d]", cell) for cell in first)
        and any(
            cell and _NUMBER.fullmatch(below) for cell, below in zip(first, second, strict=True)
        )
        and all(_stands_alone(body, i, cell) for i, cell in enumerate(first) if cell)
    )


def _ends_with_totals(body: pd.DataFrame) -> bool:
    i, cell = next((i, cell) for i, cell in enumerate(body.iloc[-1]) if cell)
    return name_key(cell) in _TOTALS and _stands_alone(body, i, cell)


def _stands_alone(body: pd.DataFrame, column: int, cell: str) -> bool:
    return bool((body.iloc[:, column] == cell).sum() == 1)
