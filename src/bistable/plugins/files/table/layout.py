"""Finding the table in a grid of text: its header, its columns and its rows of data."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bistable.core.errors import InputError, did_you_mean
from bistable.plugins.files.labels import NUMBER, fold
from bistable.plugins.files.limits import check_shape
from bistable.plugins.files.phrases import counted, listing, quote, quoted
from bistable.plugins.files.reading import Reading

TEXT = "string[pyarrow]"
HEAD_ROWS = 50  # how many rows are searched for the header
HEADERLESS = "Without a header, set data.header=false, and name columns by their place from 0."
_MISSING_WORDS = ("", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
MISSING = sorted(
    {"NaN", *_MISSING_WORDS, *map(str.upper, _MISSING_WORDS), *map(str.title, _MISSING_WORDS)}
)
# For each column, the cells that look like 1.234 and are stored as text, not as numbers.
NumbersAsText = Mapping[Any, Collection[str]]
_TOTALS = {"total", "totals", "grandtotal", "sum"}


def name_key(name: str) -> str:
    """Return a key that is equal for "Petal Length", "petal_length" and "petalLength"."""
    return re.sub(r"[\s_:-]", "", fold(name))


@dataclass(eq=False)
class Table:
    """The cells of one file as trimmed text, with "" for an empty one.

    Attributes:
        file: What messages call the file.
        cells: The rows of data, under the names of their columns.
        as_text: For a format that stores numbers as numbers, each column's cells that look like
            1.234 and are stored as text all the same.
        separator: The separator of a text file such as CSV. Other formats have none.
        nested: The columns that hold lists or records.
        categories: The columns that a DataFrame declares to be categories.
        mark: The decimal mark, for the columns whose numbers show none.
        own_marks: The decimal mark that each column's numbers show, once it has been looked for.
    """

    file: str
    cells: pd.DataFrame
    as_text: NumbersAsText
    separator: str | None = None
    nested: Collection[str] = ()
    categories: Collection[str] = ()
    mark: str | None = None
    own_marks: dict[str, str | None] = field(default_factory=dict)

    @cached_property
    def _by_key(self) -> Any:
        return self.cells.columns.groupby(self.cells.columns.map(name_key))

    @property
    def contents(self) -> str:
        """The sentences that list the columns in an error message."""
        return f"Its columns are {quoted(self.cells.columns, 30)}. {HEADERLESS}"

    @cached_property
    def texts(self) -> dict[str, pa.Array]:
        """Each column in Arrow's form. For a short column, pandas takes many times as long."""
        return {name: pa.array(cells.array) for name, cells in self.cells.items()}

    @cached_property
    def missing(self) -> dict[str, np.ndarray]:
        """For each column, a mask of the cells that are empty, or hold a word such as "NA"."""
        words = pa.array(MISSING)
        return {name: np.asarray(pc.is_in(texts, words)) for name, texts in self.texts.items()}

    def all_missing(self, names: Sequence[str]) -> np.ndarray:
        """Return a mask of the rows that have no value in any of these columns."""
        masks = (self.missing[name] for name in names)
        return reduce(np.logical_and, masks, np.ones(len(self.cells), bool))

    def present(self, name: str) -> pa.Array:
        """Return the cells of a column that are not missing."""
        missing = self.missing[name]
        return self.texts[name].filter(pa.array(~missing)) if missing.any() else self.texts[name]

    def find(self, name: str) -> str | None:
        """Return the column `name`, or the only one that differs in case or spacing, or None."""
        if name in self.cells.columns:
            return name
        near = self._by_key.get(name_key(name), [])
        return near[0] if len(near) == 1 else None

    def require(self, name: str, cure: str) -> str:
        """Return the column that `find` finds, or raise an InputError that suggests `cure`."""
        if (column := self.find(name)) is None:
            raise InputError(
                f"{self.file} has no column {name!r}.{did_you_mean(name, self.cells.columns)} "
                f"{cure} {self.contents}"
            )
        return column


def named_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int | None:
    """Return the position of the first wide row that holds a `wanted` name, or None."""
    keys = {name_key(name) for name in wanted}
    for i in _wide_rows(rows):
        if any(cell and name_key(cell) in keys for cell in rows[i]):
            return i
    return None


def _wide_rows(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the positions of the rows with more than half as many values as the fullest."""
    filled = [sum(map(bool, row)) for row in rows]
    return [i for i, count in enumerate(filled) if count > max(filled) / 2]


def trimmed(columns: Mapping[Any, Any], index: pd.Index) -> pd.DataFrame:
    """Return a grid of these columns as text, without surrounding spaces, and "" where missing."""

    def trim(cells: Any) -> Any:
        texts = (
            cells
            if isinstance(cells, pa.Array | pa.ChunkedArray)
            else pa.array(pd.array(cells, dtype=TEXT))
        )
        return pd.arrays.ArrowStringArray(pc.utf8_trim_whitespace(texts.fill_null("")))

    return pd.DataFrame({i: trim(cells) for i, cells in columns.items()}, index)


def cut_table(grid: pd.DataFrame, file: str, reading: Reading) -> tuple[pd.DataFrame, Any]:
    """Return the rows of data in `grid`, and its header.

    Empty rows and rows above the header are skipped. Unless `data.header` is set, so are a row of
    units and a row of totals. With `data.header=false`, columns are named by their positions.
    """
    grid = trimmed({i: cells.array for i, cells in grid.items()}, grid.index)
    filled = grid.ne("").to_numpy(dtype=bool)
    if not filled.any():
        raise InputError(f"{file} has no values. Save the table again.")
    grid, given = grid[filled.any(axis=1)], reading.header
    if given is False:
        places = range(grid.columns[filled.any(axis=0)].max() + 1)
        check_shape(file, len(grid), len(places))
        return grid.reindex(columns=places, fill_value=""), places
    if given is None:
        top = _find_header(grid.head(HEAD_ROWS).to_numpy(dtype=object).tolist(), file, reading)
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
    """Return the rows below the header, which is the first row of `grid`.

    Rows that repeat the header are dropped. Files that were pasted together have such rows.
    """
    header, body = grid.iloc[0].tolist(), grid.iloc[1:]
    repeats = np.ones(len(body), bool)
    for name, (_, cells) in zip(header, body.items(), strict=True):
        repeats &= cells.eq(name).to_numpy(dtype=bool)
        if not repeats.any():
            break
    if all(map(NUMBER.fullmatch, filter(None, header))):  # as pandas names columns by default
        if repeats.any():
            rows = listing(np.flatnonzero(repeats) + 1, 5)
            reading.warn(f"{file}: row {rows} equals the header. Remove it if it is no sample.")
        return body
    if repeats.any():
        reading.note(f"{file}: skipped {counted(repeats.sum(), 'repeat')} of the header.")
        body = body[~repeats]
    names = sorted(header)
    for row in np.flatnonzero(body.iloc[:, header.index(names[-1])].isin(set(names) - {""})):
        if sorted(body.iloc[row]) == names:
            raise InputError(
                f"{file}, row {row + 1} repeats the header in another order. "
                "Give all parts of the table the same order of columns."
            )
    return body


def _find_header(head: list[list[str]], file: str, reading: Reading) -> int:
    """Return the header's position among the first rows, and object if it looks like data."""
    top = named_header(head, reading.wanted)
    top = _wide_rows(head)[0] if top is None else top
    names, places = list(filter(None, head[top])), list(map(str, range(len(head[top]))))
    is_clearly_header = top + 1 < len(head) and _words_above_numbers(head[top], head[top + 1])
    if not is_clearly_header:
        doubt = f"{file} seems to have no header: {quoted(names, 5)} looks like a row of data."
        numbers = list(filter(NUMBER.fullmatch, names))
        if reading.label in places and names != places[: len(names)]:
            raise InputError(f"{doubt} {HEADERLESS} If it has one, set data.header=true.")
        if numbers != places[: len(numbers)] and reading.label:
            reading.warn(f"{doubt} It was read as the header; data.header=true confirms that.")
    if top:
        tell = reading.warn if _wide_rows(head)[0] < top else reading.note
        title = quote(next(filter(None, head[0])))
        tell(f"{file}: skipped {counted(top, 'row')} above the header (data.header): {title}.")
    return top


def name_columns(
    body: pd.DataFrame, header: Sequence[object], file: str, typed: NumbersAsText, reading: Reading
) -> Table:
    """Return the `Table` of `body` under the names in `header`, without unnamed columns.

    Raise InputError if there are no rows, if two columns share a name, or if values lie beyond the
    header's last name. `typed` becomes the table's `as_text`.
    """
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
        is_index = i < min(named, default=1)  # pandas writes its index first, without a name
        tell = reading.note if is_index else reading.warn
        tell(f"{file}: dropped column {i + 1}, which has no name.")
    cells = body[list(named)].set_axis(list(named.values()), axis=1).reset_index(drop=True)
    return Table(file, cells, {name: typed.get(i, ()) for i, name in named.items()})


def _words_above_numbers(row: Sequence[str], below: Sequence[str]) -> bool:
    """Return whether `row` has a word in some column in which `below` has a number."""
    above = (cell for cell, under in zip(row, below, strict=True) if NUMBER.fullmatch(under))
    return any(cell not in MISSING and not NUMBER.fullmatch(cell) for cell in above)


def _starts_with_units(body: pd.DataFrame) -> bool:
    """Return whether the first row has words above numbers, and no value of another row."""
    first, second = body.iloc[0].tolist(), body.iloc[1].tolist()
    return (
        not any(re.search(r"\d", cell) and not re.search(r"[^\W\d]", cell) for cell in first)
        and _words_above_numbers(first, second)
        and all(body[i].eq(cell).sum() == 1 for i, cell in body.iloc[0].items() if cell)
    )


def _ends_with_totals(body: pd.DataFrame) -> bool:
    """Return whether the last row starts with a word like "Total" that its column has once."""
    i, cell = next((i, cell) for i, cell in body.iloc[-1].items() if cell)
    return name_key(cell) in _TOTALS and body[i].eq(cell).sum() == 1
