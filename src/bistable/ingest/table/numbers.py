"""Reads numbers as people write them: 1234.5, 1.234,5, (1 234.50), $12 or 12 kg."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from bistable.errors import InputError
from bistable.ingest.table.layout import MISSING, Table

_DECIMALS: dict[str | None, str] = {"point": ".", "comma": ","}
_SAMPLE = 100  # how many cells of a column decide on its decimal mark and its unit
_LEAD = 10  # the lead in votes at which a decimal mark has won
_OTHER = {".": ",", ",": "."}
_PLAIN = {m: rf"[-+]?([0-9]+[{m}]?[0-9]*|[{m}][0-9]+)([eE][-+]?[0-9]+)?" for m in _OTHER}
_WRITTEN = {
    mark: re.compile(
        rf"{_PLAIN[mark]}|[-+]?[1-9]\d{{0,2}}([{other} '’]\d{{3}})+([{mark}]\d*)?", re.ASCII
    )
    for mark, other in _OTHER.items()
}
_AMBIGUOUS = r"[^0-9.,]*[1-9][0-9]{0,2}[MARK][0-9]{3}[^0-9.,]*"
_UNIT = re.compile(r"[$€£¥₹]|(?<=\d)(?![eE][-+]?\d) ?(?:[%°]|[^\W\d])[^\d()]{0,10}[23]?$")


def share_mark(tables: Sequence[Table], known: str | None = None) -> str | None:
    """The run's decimal mark, which holds for each table that shows none of its own."""
    for table in tables:
        columns = [cells for _, cells in table.cells.items()]
        if table.separator is None:  # stored numbers say nothing about those typed as text
            columns = [cells[cells.str.contains(",", regex=False)] for cells in columns]
        table.mark = _evident_mark(columns)
        known = known or table.mark
    for table in tables:
        table.mark = table.mark or known
    return known


def read_numbers(table: Table, name: str, unit: str, decimal: str | None) -> np.ndarray:
    """A column as floats, with NaN for each cell that is missing or no number."""
    cells = table.cells[name].mask(table.cells[name].isin(MISSING))
    mark = _DECIMALS.get(decimal, decimal) or _evident_mark([cells.dropna()]) or table.mark
    if mark is None:
        doubted = ".," if table.separator == ";" else ","  # elsewhere, 1.234 is in no real doubt
        unsure = cells[cells.str.fullmatch(_AMBIGUOUS.replace("MARK", doubted), na=False)]
        if len(unsure):
            raise InputError(
                f"{table.file}, column {name!r}, row {unsure.index[0] + 1}: {unsure.iloc[0]!r} "
                "can be read with a decimal point or a decimal comma. "
                "Say which the file uses, with data.decimal=point or data.decimal=comma."
            )
    if (mark := mark or ".") == ".":
        with suppress(pa.ArrowInvalid):
            return _floats(cells)
    plain = cells.str.fullmatch(_PLAIN[mark], na=False).to_numpy(dtype=bool)
    values = _floats(cells.where(plain).str.replace(",", ".", regex=False))
    codes, texts = pd.factorize(cells[~plain])
    typed = table.separator is None
    rest = [
        _parse(text, mark, unit, typed and text not in table.as_text) for text in texts.tolist()
    ]
    values[~plain] = np.array([*rest, np.nan])[codes]
    return values


def common_unit(cells: pd.Series) -> str:
    """The unit or currency sign that most of a column's values carry, or nothing."""
    sample = cells[~cells.isin(MISSING)].head(_SAMPLE).tolist()
    units = Counter(_split(text)[1] for text in sample)
    unit, count = units.most_common(1)[0] if units else ("", 0)
    return unit if count > 0.8 * len(sample) else ""


def _evident_mark(columns: list[pd.Series]) -> str | None:
    """The decimal mark of most numbers that can be read in one way only."""
    votes: Counter[str] = Counter()
    for cells in columns:
        for text in cells.head(_SAMPLE).tolist():
            if "." in text or "," in text:
                digits = _split(text)[0]
                marks = [mark for mark, form in _WRITTEN.items() if form.fullmatch(digits)]
                votes.update(marks if len(marks) == 1 else ())
                if abs(votes["."] - votes[","]) >= _LEAD:
                    return marks[0]
    return votes.most_common(1)[0][0] if votes else None


def _split(text: str) -> tuple[str, str]:
    """A cell's number, with its sign in front, and its unit."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if unit := _UNIT.search(text):
        return (text[: unit.start()] + text[unit.end() :]).strip(), unit[0].strip()
    return text, ""


def _parse(text: str, mark: str, unit: str, typed: bool) -> float:
    if text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
        return np.inf
    digits, found = _split(text)
    if found in ("", unit):
        stored = typed and re.fullmatch(_PLAIN["."], text)
        for point in "." if stored else (mark, _OTHER[mark]):
            if _WRITTEN[point].fullmatch(digits):
                return float(re.sub(f"[{_OTHER[point]} '’]", "", digits).replace(",", "."))
    return np.nan


def _floats(cells: pd.Series) -> np.ndarray:
    return np.array(pa.array(cells).cast(pa.float64()), dtype=np.float64)
