"""Parsing numbers as people write them: 1234.5, 1.234,5, (1 234.50), $12 or 12 kg.

A "mark" is the decimal mark: a point or a comma.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bistable.core.errors import InputError
from bistable.plugins.files.table.layout import Table

_DECIMALS: dict[str | None, str] = {"point": ".", "comma": ","}
# So many cells at the top of a column show its decimal mark and its unit.
INSPECTED_CELLS = 100
# So many unambiguous numbers vote on the decimal mark.
VOTES = 19
_OTHER_MARK = {".": ",", ",": "."}
# For each mark, the pattern of a number without separators of thousands.
_SIMPLE = {m: rf"[-+]?([0-9]+[{m}]?[0-9]*|[{m}][0-9]+)([eE][-+]?[0-9]+)?" for m in _OTHER_MARK}
# For each mark, the pattern of a number with or without them.
_WRITTEN = {
    mark: re.compile(
        rf"{_SIMPLE[mark]}|[-+]?[1-9]\d{{0,2}}([{other} '’]\d{{3}})+([{mark}]\d*)?", re.ASCII
    )
    for mark, other in _OTHER_MARK.items()
}
# A number such as 1,234, whose mark may also separate thousands.
_AMBIGUOUS = r"[^0-9.,]*[1-9][0-9]{0,2}[MARK][0-9]{3}[^0-9.,]*"
_PLAIN = re.compile(r"-?[0-9.,]+")  # most cells, which need no closer look
_UNIT = re.compile(r"[$€£¥₹]|(?<=\d)(?![eE][-+]?\d) ?(?:[%°]|[^\W\d])[^\d()]{0,10}[23]?$")
# An exponent or a footnote's mark, which NFKC would turn into one more digit: 10² into 102.
_SMALL_DIGIT = "[⁰¹²³⁴-⁹₀-₉①-⑳]"
_ANNOTATED = re.compile(rf"\d{_SMALL_DIGIT}|{_SMALL_DIGIT}\d")


def set_decimal_marks(tables: Sequence[Table], known: str | None = None) -> str | None:
    """Set each table's decimal mark, and return the mark of the run.

    A table whose numbers show no mark gets the run's. That is `known`, or else the first one that a
    table shows.
    """
    for table in tables:
        texts = (text for column in table.texts.values() for text in _head(column))
        # Stored numbers say nothing about those typed as text.
        table.mark = _evident_mark(text for text in texts if table.separator or "," in text)
        known = known or table.mark
    for table in tables:
        table.mark = table.mark or known
    return known


def read_numbers(table: Table, name: str, unit: str, decimal: str | None) -> np.ndarray:
    """Return a column as floats, with NaN for each cell that is missing or not a number.

    Args:
        table: The table.
        name: The column's name.
        unit: The unit or currency sign that a cell may carry, or "".
        decimal: The value of `data.decimal`. With None, the mark is inferred, and InputError is
            raised if a number could be read in two ways.
    """
    texts, rows = table.present(name), np.flatnonzero(~table.missing[name])
    if name not in table.own_marks:
        table.own_marks[name] = _evident_mark(_head(texts))
    mark = _DECIMALS.get(decimal, decimal) or table.own_marks[name] or table.mark
    doubted = ".," if table.separator == ";" else ","  # elsewhere, 1.234 is in no real doubt
    ambiguous = _AMBIGUOUS.replace("MARK", doubted)
    if not mark and (unsure := matching(texts, ambiguous)).any():
        first = int(unsure.argmax())
        raise InputError(
            f"{table.file}, column {name!r}, row {rows[first] + 1}: {texts[first].as_py()!r} "
            "can be read with a decimal point or a decimal comma. "
            "Say which the file uses, with data.decimal=point or data.decimal=comma."
        )
    mark, values = mark or ".", np.full(len(table.cells), np.nan)
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            values[rows] = texts.cast(pa.float64())
            return values
    is_simple = matching(texts, _SIMPLE[mark])
    simple = pc.replace_substring(texts.filter(pa.array(is_simple)), ",", ".")
    values[rows[is_simple]] = simple.cast(pa.float64())
    rest = texts.filter(pa.array(~is_simple))
    others = rest.unique()
    written = others.to_pylist()
    stored_as_text = set(written) if table.separator else table.as_text[name]
    parsed = [_parse(text, mark, unit, stored=text not in stored_as_text) for text in written]
    values[rows[~is_simple]] = np.array(parsed)[np.asarray(pc.index_in(rest, others))]
    return values


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the texts that match a regular expression as a whole."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"), bool)


def common_unit(table: Table, name: str) -> str:
    """Return the unit or currency sign that most of a column's values carry, or ""."""
    units = [_split_unit(text)[1] for text in _head(table.present(name))]
    return next((unit for unit in set(units) if units.count(unit) > 0.8 * len(units)), "")


def _head(texts: pa.Array) -> list[str]:
    return list(texts[:INSPECTED_CELLS].to_pylist())


def _evident_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of most of the first unambiguous numbers, or None if none is."""
    numbers = (_split_unit(text)[0] for text in texts if "." in text or "," in text)
    fitting = ([mark for mark in _OTHER_MARK if _WRITTEN[mark].fullmatch(n)] for n in numbers)
    votes = list(islice((marks[0] for marks in fitting if len(marks) == 1), VOTES))
    return max(votes, key=votes.count, default=None)


def _split_unit(text: str) -> tuple[str, str]:
    """Split a cell into its number and its unit. Both (5) and 5- give the number -5."""
    if _PLAIN.fullmatch(text) or _ANNOTATED.search(text):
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
    """Return the number in a cell, or NaN if it has none or has another unit than `unit`.

    The decimal mark `mark` is tried first, and then the other one. `stored` says that the file held
    the cell as a number, whose mark is always a point.
    """
    if text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
        return np.inf
    digits, cell_unit = _split_unit(text)
    if cell_unit in ("", unit):
        is_stored_number = stored and re.fullmatch(_SIMPLE["."], text)
        marks = ["."] if is_stored_number else [mark, _OTHER_MARK[mark]]
        for point in marks:
            if _WRITTEN[point].fullmatch(digits):
                return float(re.sub(f"[{_OTHER_MARK[point]} '’]", "", digits).replace(",", "."))
    return np.nan
