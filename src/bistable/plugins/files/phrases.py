"""Formatting lists, counts and names for the messages about a user's files."""

from collections.abc import Iterable

from bistable.core.errors import escape_control_characters


def listing(items: Iterable[object], most: int = 12) -> str:
    """Return the first `most` items, joined by commas, and say how many more there are."""
    shown = [str(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def quote(text: str) -> str:
    """Return `text` in quotes, cut to 60 characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quoted(items: Iterable[str], most: int = 12) -> str:
    """Return a `listing` of the items, each in quotes."""
    return listing(map(quote, items), most)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Return `text` with the bytes of a file name that are not UTF-8 spelled out, like \\xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def escaped(text: str) -> str:
    """Return `text` with invalid bytes and a terminal's control characters spelled out."""
    return escape_control_characters(printable(text))
