"""Removing the half-written files that a killed process has left in a run's or sweep's folder."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from bistable.runs.files import CHECKPOINT, REPORT_LOCK

PARTIAL = ".*.partial"
PATTERNS = (PARTIAL, f"{Path(CHECKPOINT).parent}/{PARTIAL}", f".finished/*/{PARTIAL}")


def remove_partial(folder: Path, names: Iterable[str]) -> None:
    """Remove the partial files of earlier attempts to write the files `names`.

    The caller must know that no other process is writing these files.
    """
    starts = tuple(f".{name}." for name in names)
    for path in folder.glob(PARTIAL):
        if path.name.startswith(starts):
            with suppress(OSError):
                path.unlink()


def remove_leftovers(folder: Path) -> None:
    """Remove the partial files from a folder whose lock the caller holds.

    Nothing is removed while a report is being written there.
    """
    leftovers = [path for pattern in PATTERNS for path in folder.glob(pattern)]
    with suppress(OSError, NotImplementedError), ExitStack() as held:
        if leftovers and (folder / REPORT_LOCK).is_file():
            held.enter_context(FileLock(folder / REPORT_LOCK, timeout=0))
        for path in leftovers:
            if path.parent.resolve().is_relative_to(folder.resolve()):
                path.unlink(missing_ok=True)
