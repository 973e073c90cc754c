"""Finds the table in a grid of text: its header, its columns and its rows of data."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError, did_you_mean
from bistable.plugins.files.labels import NUMBER, fold
from bistable.plugins.files.limits import check_shape
from bistable.plugins.files.phrases import counted, listing, quote, quoted
from bistable.plugins.files.reading import Reading

TEXT = "string[pyarrow]"
HEAD = 50  # how many rows are searched for the header
HEADERLESS = "Without a header, set data.header=false, and name columns by their place from 0."
_WORDS = ("", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
MISSING = sorted({"NaN", *_WORDS, *map(str.upper, _WORDS), *map(str.title, _WORDS)})
Typed = Mapping[Any, Collection[str]]  # each column's cells like 1.234 that are held as text
_TOTALS = {"total", "totals", "grandtotal", "sum"}


def name_key(name: str) -> str:
    """What "Petal Length", "petal_length" and "petalLength" have in common."""
    return re.sub(r"[\s_:-]", "", fold(name))


@dataclass(eq=False)
class Table:
    """The cells of one file as trimmed text, with "" for an empty one.

    `separator` is that of a text file. Other formats have none, and store numbers as numbers,
    except for those in `as_text`.
    """

    file: str
    cells: pd.DataFrame
    as_text: Typed
    separator: str | None = None
    nested: Collection[str] = ()  # the columns of lists or records
    categories: Collection[str] = ()  # the columns that a data frame declares to be categories
    mark: str | None = None  # the decimal mark, for the columns that show none

    @cached_property
    def _by_key(self) -> Any:
        return self.cells.columns.groupby(self.cells.columns.map(name_key))

    @property
    def contents(self) -> str:
        return f"Its columns are {quoted(self.cells.columns, 30)}. {HEADERLESS}"

    @cached_property
    def missing(self) -> pd.DataFrame:
        return self.cells.isin(MISSING).astype(bool)

    def present(self, name: str) -> pd.Series:
        return self.cells[name][~self.missing[name].to_numpy()]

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
                f"{cure} {self.contents}"
            )
        return found


def named_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int | None:
    """The first row that is about as wide as the table and holds one of the `wanted` names."""
    keys = {name_key(name) for name in wanted}
    return next((i for i in _wide(rows) if any(c and name_key(c) in keys for c in rows[i])), None)


def _wide(rows: Sequence[Sequence[str]]) -> list[int]:
    filled = [sum(map(bool, row)) for row in rows]
    return [i for i, count in enumerate(filled) if count > max(filled) / 2]


def trimmed(grid: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({i: cells.astype(TEXT).fillna("").str.strip() for i, cells in grid.items()})


def cut_table(grid: pd.DataFrame, file: str, reading: Reading) -> tuple[pd.DataFrame, Any]:
    """The rows of data in `grid`, and its header."""
    grid = trimmed(grid)
    filled = grid.ne("").to_numpy(dtype=bool)
    if not filled.any():
        raise InputError(f"{file} has no values. Save the table again.")
    grid, given = grid[filled.any(axis=1)], reading.header
    if given is False:
        places = range(grid.columns[filled.any(axis=0)].max() + 1)
        check_shape(file, len(grid), len(places))
        return grid.reindex(columns=places, fill_value=""), places
    if given is None:
        top = _find_header(grid.head(HEAD).to_numpy(dtype=object).tolist(), file, reading)
    elif given is True or (type(given) is int and given - 1 in grid.index):
        top = 0 if given is True else grid.index.get_loc(given - 1)
    else:
        raise InputError(f"data.header must be true, false or the line of {file} that holds it.")
    body = _below_header(grid.iloc[top:], file, reading)
    cure = f"If it is a sample, set data.header={grid.index[top] + 1}."
    if given is None and len(body) > 2 and _starts_with_units(body):
        units = quoted(filter(None, body.iloc[0]), 4)
        reading.warn(f"{file}: skipped the row below the header as units: {units}. {cure}")
        body = body.iloc[1:]
    if given is None and len(body) > 2 and _ends_with_totals(body):
        reading.warn(f"{file}: skipped the last row, which holds totals. {cure}")
        body = body.iloc[:-1]
    return body, grid.iloc[top].tolist()


def _below_header(grid: pd.DataFrame, file: str, reading: Reading) -> pd.DataFrame:
    """The rows after the first, less its repeats: files that were pasted together have those."""
    header, body = grid.iloc[0].tolist(), grid.iloc[1:]
    repeats = body.eq(header).to_numpy(dtype=bool).all(axis=1)
    if all(map(NUMBER.fullmatch, filter(None, header))):  # as pandas names columns by default
        if repeats.any():
            rows = listing(np.flatnonzero(repeats) + 1, 5)
            reading.warn(f"{file}: row {rows} equals the header. Remove it if it is no sample.")
        return body
    if repeats.any():
        reading.note(f"{file}: skipped {counted(repeats.sum(), 'repeat')} of the header.")
    body, names = body[~repeats], sorted(header)
    for row in np.flatnonzero(body.iloc[:, header.index(names[-1])].isin(set(names) - {""})):
        if sorted(body.iloc[row]) == names:
            raise InputError(
                f"{file}, row {row + 1} repeats the header in another order. "
                "Give all parts of the table the same order of columns."
            )
    return body


def _find_header(head: list[list[str]], file: str, reading: Reading) -> int:
    top = named_header(head, reading.wanted)
    top = _wide(head)[0] if top is None else top
    names, places = list(filter(None, head[top])), list(map(str, range(len(head[top]))))
    if not any(_words_above_numbers(head[top], row) for row in head[top + 1 : top + 2]):
        doubt = f"{file} seems to have no header: {quoted(names, 5)} looks like a row of data."
        numbers = list(filter(NUMBER.fullmatch, names))
        if reading.label in places and names != places[: len(names)]:
            raise InputError(f"{doubt} {HEADERLESS} If it has one, set data.header=true.")
        if numbers != places[: len(numbers)] and reading.label:
            reading.warn(f"{doubt} It was read as the header; data.header=true confirms that.")
    if top:
        tell = reading.warn if _wide(head)[0] < top else reading.note
        title = quote(next(filter(None, head[0])))
        tell(f"{file}: skipped {counted(top, 'row')} above the header (data.header): {title}.")
    return top


def name_columns(
    body: pd.DataFrame, header: Sequence[object], file: str, typed: Typed, reading: Reading
) -> Table:
    """`body` under the names in `header`, less the columns that have no name."""
    if body.empty:
        raise InputError(f"{file} has no rows below its header. Add the data, or check the path.")
    names = {i: " ".join(str(name).split()) for i, name in zip(body.columns, header, strict=True)}
    named = {i: name for i, name in names.items() if name}
    if twice := [name for name, count in Counter(named.values()).items() if count > 1]:
        raise InputError(
            f"{file} has several columns named {quoted(twice)}. Rename them. {HEADERLESS}"
        )
    for i in sorted(names.keys() - named.keys()):
        if not len(rows := np.flatnonzero(body[i] != "")):
            continue
        if i > max(named, default=0):
            raise InputError(
                f"{file}, row {rows[0] + 1}: {quote(body[i].iloc[rows[0]])} stands in column "
                f"{i + 1}, beyond the header. Remove it, or add the name that the header lacks "
                "(R leaves out that of the first column). In a text file, put quotes around a "
                "cell that contains the separator."
            )
        tell = reading.note if i < min(named, default=1) else reading.warn  # or else an index
        tell(f"{file}: dropped column {i + 1}, which has no name.")
    cells = body[list(named)].rename(columns=named).reset_index(drop=True)
    return Table(file, cells, {name: typed.get(i, ()) for i, name in named.items()})


def _words_above_numbers(row: Sequence[str], below: Sequence[str]) -> bool:
    above = (cell for cell, under in zip(row, below, strict=True) if NUMBER.fullmatch(under))
    return any(cell not in MISSING and not NUMBER.fullmatch(cell) for cell in above)


def _starts_with_units(body: pd.DataFrame) -> bool:
    """Whether the first row has words above numbers, and nothing in common with other rows."""
    first, second = body.iloc[0].tolist(), body.iloc[1].tolist()
    return (
        not any(re.search(r"\d", cell) and not re.search(r"[^\W\d]", cell) for cell in first)
        and _words_above_numbers(first, second)
        and all(body[i].eq(cell).sum() == 1 for i, cell in body.iloc[0].items() if cell)
    )


def _ends_with_totals(body: pd.DataFrame) -> bool:
    i, cell = next((i, cell) for i, cell in body.iloc[-1].items() if cell)
    return name_key(cell) in _TOTALS and body[i].eq(cell).sum() == 1
