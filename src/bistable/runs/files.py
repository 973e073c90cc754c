"""The names of a run folder's files, and how they are written and locked.

Files are replaced atomically, so a crash leaves the old file or the new one, never a part.
"""

import csv
import errno
import json
import os
import re
import secrets
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from bistable.core.errors import InputError, Unwritable

if TYPE_CHECKING:
    import pandas as pd

# The version of everything in a run or sweep folder.
FORMAT = 4
SUMMARY, MANIFEST, METRICS, TIMING = "summary.json", "sweep.json", "metrics.csv", "timing.csv"
LEARNED, ROWS, STEPS = "learned.csv", "rows.npz", "steps.csv"
RECALLS = "recalls.csv"
CHECKPOINT, FINAL_MODEL = "checkpoints/last.ckpt", "model.pt"
# The entry "arrays" of the data's encoding, which is too large for JSON.
ENCODING_ARRAYS = "features.npz"
#: What is metered in each step: seconds for all replicas, and the counts for one.
METERS = ("seconds", "samples", "gradients", "products")
#: The running totals of `timing.csv`. `epoch` counts the passes over the training set.
COSTS = (*METERS, "epoch")
# What a run can write again from its checkpoint and its data, beside the metrics.
RESULTS = (TIMING, STEPS, LEARNED, RECALLS, ROWS, ENCODING_ARRAYS, FINAL_MODEL)
# In a tuned sweep's folder: the sweep of its candidates, and their table.
CANDIDATES, TUNING = "tuning", "tuning.csv"
# This file marks a sweep's folder once one of its jobs has failed to reach W&B.
UNREACHABLE = ".wandb-unreachable"
# The lock that is held while the files of a report are written.
REPORT_LOCK = ".report.lock"
# The error numbers by which a file system says that it does not support locks.
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary file to write, and move it over `path` once it is complete.

    The temporary file is newly created under a random name, so it is neither another writer's nor a
    planted link. With `durable`, it is flushed to the disk before the move.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


def _replace(new: Path, path: Path) -> None:
    """Move `new` over `path`, retrying for five seconds.

    Windows refuses the move while a reader has `path` open.
    """
    for attempt in range(9):
        with suppress(PermissionError):
            new.replace(path)
            return
        time.sleep(0.01 * 2**attempt)
    new.replace(path)


def unwritable(path: object, error: OSError) -> Unwritable:
    """Return the error for a path that cannot be written.

    Each command adds to the message its own way of choosing another folder.
    """
    return Unwritable(
        f"Cannot write {path}: {error.strerror or error}. Make room or allow writing there, or "
        "choose another folder."
    )


def write_text(path: Path, text: str, durable: bool = False) -> None:
    with replacing(path, durable) as file:
        file.write(text.encode(errors="replace"))


def write_json(path: Path, content: dict[str, Any], durable: bool = False) -> None:
    write_text(path, json.dumps(finite(content), indent=2, ensure_ascii=False) + "\n", durable)


def finite(value: Any) -> Any:
    """Return a JSON value with each NaN and infinity replaced by None, since JSON has neither."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def check_format(version: int, path: Path) -> None:
    """Raise InputError if the file at `path` has a newer format than this release reads."""
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this bistable reads formats up to {FORMAT}. "
            "Upgrade bistable to open it."
        )


def damaged(path: Path, error: Exception) -> InputError:
    """Return the error that tells the user that the file at `path` is damaged."""
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:120]
    return InputError(
        f"{path} is damaged ({reason}). Restore it, or delete its run's folder to start afresh."
    )


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Write a CSV file that is safe to open in a spreadsheet.

    All text is quoted, no cell is taken for a formula, and a byte order mark preserves accents.
    """
    guarded = table.map(_as_text).rename(columns=_as_text)
    text = guarded.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    write_text(path, text if text.isascii() else "\ufeff" + text)


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before a cell that a spreadsheet would take for a formula."""
    is_formula = isinstance(cell, str) and re.match(r"(?![+-]?\d+(\.\d+)?$)\s*[=+\-@]", cell)
    return f"'{cell}" if is_formula else cell


@contextmanager
def exclusive(folder: Path, warn: Callable[[str], None] = warnings.warn) -> Iterator[None]:
    """Lock a folder for this process. The system releases the lock if the process dies."""
    path = folder / ".lock"
    lock = FileLock(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            path.unlink()
        lock.acquire(timeout=2)
    except Timeout:
        raise InputError(
            f"{folder} is in use by a live process. Wait for it or stop it, or use another folder. "
            f"If no process on any machine uses it, the lock is stale: delete {path}."
        ) from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in NO_LOCKS:
            raise unwritable(folder, error) from None
        warn(
            f"The file system of {folder} has no locks. Take care not to launch into this folder "
            "twice at the same time."
        )
    try:
        yield
    finally:
        lock.release()


def in_use(folder: Path) -> bool:
    """Return whether a live process holds the folder's lock. Without lock support, it is False."""
    path = folder / ".lock"
    if path.is_symlink() or not path.is_file():
        return False
    try:
        if sys.platform == "win32":
            with FileLock(path, timeout=0):
                return False
        import fcntl

        # FileLock would open the file for writing, which a reader of the folder must not need.
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # the lock is held, or we may not open its file
        return error.errno not in (*NO_LOCKS, errno.ENOENT)
    return False
