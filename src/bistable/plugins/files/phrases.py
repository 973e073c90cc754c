"""Pieces of the sentences that say how files were read."""

from collections.abc import Iterable

from bistable.core.errors import escape_control_characters


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few items, and how many more there are."""
    shown = [str(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quoted(items: Iterable[str], most: int = 12) -> str:
    return listing(map(quote, items), most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """`text`, with the bytes of a file name that are not UTF-8 spelled out, like \\xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def escaped(text: str) -> str:
    """`printable`, and with the characters that would steer a terminal spelled out too."""
    return escape_control_characters(printable(text))
