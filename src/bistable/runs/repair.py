"""Detecting and restoring result files that were deleted or truncated after a run ended.

A run that has ended writes nothing more, so its results are checked when they are used.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from bistable.core.errors import InputError
from bistable.core.evaluation_steps import is_due
from bistable.core.registry import plugins
from bistable.runs.files import CHECKPOINT, METRICS, RESULTS, ROWS, damaged, write_text
from bistable.runs.row_scores import RowScores
from bistable.runs.summary import Summary


def result_files(summary: Summary) -> list[str]:
    """Return the names of the files that a run can write again, its plugins' files included."""
    added = [name for plugin in plugins(summary.config) for name in plugin.result_files]
    return [*RESULTS, *added]


def lines(path: Path) -> int:
    """Return a measure of a result file's length, or 0 if it is missing or unreadable.

    That is the number of lines of a table, 1 for an archive whose checksums hold, and the number of
    bytes of any other file.
    """
    try:
        if path.suffix == ".csv":
            return path.read_bytes().count(b"\n")
        if path.suffix in (".npz", ".pt"):
            with ZipFile(path) as archive:
                return int(archive.testzip() is None)
        return path.stat().st_size
    except (OSError, BadZipFile, ValueError):
        return 0


def missing_results(folder: Path, summary: Summary) -> list[str]:
    """Return the names of the result files that have been deleted or truncated."""
    names = result_files(summary)
    return [name for name in names if lines(folder / name) < summary.lines.get(name, 0)]


@contextmanager
def keeping_edits(folder: Path, summary: Summary, warn: Callable[[str], None]) -> Iterator[None]:
    """Protect the user's edits to result tables while the results are written again.

    If a table held anything that its new version does not start with, it is kept as NAME.bak.
    """
    paths = [folder / name for name in result_files(summary)]
    tables = [path for path in paths if path.suffix == ".csv" and path.is_file()]
    copies = {path: _copied(path) for path in tables}
    try:
        yield
    finally:
        for path, copy in copies.items():
            if path.read_bytes().startswith(copy.read_bytes()):
                copy.unlink()
            else:
                warn(f"{path} had other content, which is now in {copy.name}.")


def _copied(path: Path) -> Path:
    """Copy a file to an unused name that ends in `.bak`, and return the copy's path."""
    copy = path.with_name(f"{path.name}.bak")
    while copy.exists() or copy.is_symlink():
        copy = copy.with_name(f"{copy.name}.bak")
    return Path(shutil.copy(path, copy))


def read_row_scores(folder: Path, summary: Summary, warn: Callable[[str], None]) -> RowScores:
    """Read `rows.npz`, or the checkpoint's copy if it is lost. An old run may have neither."""
    path, shared = folder / ROWS, summary.data.shares_rows
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as stored:
        return RowScores(stored, summary.fingerprint, shared)
    if not (shared and summary.data.ids and (folder / METRICS).exists()):
        return RowScores(shared=shared)
    from bistable.runs import checkpoint  # PyTorch takes seconds to import

    try:
        state = checkpoint.load(folder / CHECKPOINT)["metrics"].get("rows")
    except InputError:
        warn(f"{path} is lost, and so is the checkpoint. Intervals cover the seeds alone.")
        return RowScores(shared=shared)
    return RowScores(state, summary.fingerprint, shared)


def restore_metrics(folder: Path, summary: Summary, warn: Callable[[str], None]) -> None:
    """Write `metrics.csv` again from the checkpoint if it lacks rows. No solver is needed."""
    if (table := metrics_if_cut(folder, summary)) is not None:
        write_text(folder / METRICS, table)
        warn(f"{folder / METRICS} lacked rows, and has been restored from the checkpoint.")


def metrics_if_cut(folder: Path, summary: Summary) -> str | None:
    """Return the text that `metrics.csv` should have if the file lacks rows, and else None."""
    path, config = folder / METRICS, summary.config
    repeats = config["repeats"]
    every = summary.eval_every or config["eval_every"]
    evaluations = 1 + sum(is_due(k, every) for k in range(summary.k))
    expected = evaluations * repeats
    if not summary.ended:
        return None
    found = max(lines(path) - 1, 0)  # without the header
    if found >= expected:
        return None
    from bistable.runs import checkpoint  # PyTorch takes seconds to import
    from bistable.runs.history import History, as_csv

    try:
        history = History.restored(checkpoint.load(folder / CHECKPOINT)["metrics"])
    except InputError:
        cause = f"only {found} of {expected} rows, and no readable checkpoint"
        raise damaged(path, ValueError(cause)) from None
    return as_csv(history.table) if len(history) > found else None
