"""Reads numbers as people write them: 1234.5, 1.234,5, (1 234.50), $12 or 12 kg."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa

from bistable.core.errors import InputError
from bistable.plugins.files.table.layout import Table

_DECIMALS: dict[str | None, str] = {"point": ".", "comma": ","}
SEEN = 100  # cells show how a column is written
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
# An exponent or a footnote's mark, which NFKC would turn into one more digit: 10² into 102.
_SMALL_DIGIT = "[⁰¹²³⁴-⁹₀-₉①-⑳]"
_ANNOTATED = re.compile(rf"\d{_SMALL_DIGIT}|{_SMALL_DIGIT}\d")


def share_mark(tables: Sequence[Table], known: str | None = None) -> str | None:
    """The run's decimal mark, which holds for each table that shows none of its own."""
    for table in tables:
        texts = (text for _, cells in table.cells.items() for text in cells.head(SEEN))
        # Stored numbers say nothing about those typed as text.
        table.mark = _evident_mark(text for text in texts if table.separator or "," in text)
        known = known or table.mark
    for table in tables:
        table.mark = table.mark or known
    return known


def read_numbers(table: Table, name: str, unit: str, decimal: str | None) -> np.ndarray:
    """A column as floats, with NaN for each cell that is missing or no number."""
    cells = table.present(name)
    mark = _DECIMALS.get(decimal, decimal) or _evident_mark(cells.head(SEEN)) or table.mark
    doubted = ".," if table.separator == ";" else ","  # elsewhere, 1.234 is in no real doubt
    if not mark and len(unsure := cells[cells.str.fullmatch(_AMBIGUOUS.replace("MARK", doubted))]):
        raise InputError(
            f"{table.file}, column {name!r}, row {unsure.index[0] + 1}: {unsure.iloc[0]!r} "
            "can be read with a decimal point or a decimal comma. "
            "Say which the file uses, with data.decimal=point or data.decimal=comma."
        )
    mark, values = mark or ".", np.full(len(table.cells), np.nan)
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            values[cells.index] = pa.array(cells).cast(pa.float64())
            return values
    plain = cells.str.fullmatch(_PLAIN[mark]).to_numpy(dtype=bool)
    values[cells.index[plain]] = pa.array(cells[plain].str.replace(",", ".")).cast(pa.float64())
    others = cells[~plain].unique().tolist()
    typed = set(others) if table.separator else table.as_text[name]
    parsed = {text: _parse(text, mark, unit, stored=text not in typed) for text in others}
    values[cells.index[~plain]] = cells[~plain].map(parsed)
    return values


def common_unit(table: Table, name: str) -> str:
    """The unit or currency sign that most of a column's values carry, or nothing."""
    units = [_split(text)[1] for text in table.present(name).head(SEEN)]
    return next((unit for unit in set(units) if units.count(unit) > 0.8 * len(units)), "")


def _evident_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of most of the first numbers that can be read in one way only."""
    numbers = (_split(text)[0] for text in texts if "." in text or "," in text)
    fitting = ([mark for mark in _OTHER if _WRITTEN[mark].fullmatch(n)] for n in numbers)
    votes = list(islice((marks[0] for marks in fitting if len(marks) == 1), 19))
    return max(votes, key=votes.count, default=None)


def _split(text: str) -> tuple[str, str]:
    """A cell's number, with its sign in front, and its unit."""
    if _ANNOTATED.search(text):
        return text, ""
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if unit := _UNIT.search(text):
        return (text[: unit.start()] + text[unit.end() :]).strip(), unit[0].strip()
    return text, ""


def _parse(text: str, mark: str, unit: str, stored: bool) -> float:
    if text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
        return np.inf
    digits, found = _split(text)
    if found in ("", unit):
        for point in "." if stored and re.fullmatch(_PLAIN["."], text) else (mark, _OTHER[mark]):
            if _WRITTEN[point].fullmatch(digits):
                return float(re.sub(f"[{_OTHER[point]} '’]", "", digits).replace(",", "."))
    return np.nan
