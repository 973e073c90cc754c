"""Printing `bistable-report --list`."""

from collections.abc import Sequence
from pathlib import Path

from rich.cells import cell_len

from bistable.cli.progress import console
from bistable.core.errors import InputError, escape_control_characters
from bistable.report.listing import Line, lines

HEADINGS = ("folder", "date", "progress", "headline", "swept and asked")
# A cell that is wider than this pushes the rest of its own line aside, and not the whole column.
WIDEST = 48


def show_list(folders: Sequence[Path]) -> None:
    """Print a line for each run and sweep in or below the folders. No line is cut or wrapped."""
    if not (found := lines(folders)):
        where = ", ".join(map(str, folders))
        raise InputError(f"There are no runs in {where}. Give a folder that holds some.")
    rows = [HEADINGS, *map(_cells, found)]
    widths = [
        max(width for width in map(cell_len, column) if width <= WIDEST)
        for column in zip(*rows, strict=True)
    ]
    padded = ("  ".join(map(_padded, row, widths)) for row in rows)
    # Rich would take longer to lay out these lines than it takes to read the folders.
    print(*map(str.rstrip, padded), sep="\n", file=console().file)


def _padded(cell: str, width: int) -> str:
    """Return the cell with spaces after it, so that it fills `width` columns of the terminal."""
    columns_used = cell_len(cell)  # not `len`, since a Chinese character takes two columns
    return cell + " " * (width - columns_used)


def _cells(line: Line) -> tuple[str, ...]:
    asked = f"{line.swept} {line.asked}".strip() or "the defaults"
    cells = line.folder, f"{line.date:%Y-%m-%d %H:%M}", line.progress, line.headline or "–", asked
    return tuple(map(escape_control_characters, cells))
