"""Temporary folders in which the files of a cache are written before they are moved into place."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

# The names that `TemporaryDirectory` gives.
PATTERN = "tmp????????"
LOCK = ".lock"
# A folder that changed more recently is left alone, since its writer may not have locked it yet.
IDLE_SECONDS = 600


@contextmanager
def scratch_folder(cache: Path) -> Iterator[Path]:
    """Create a temporary folder within `cache`, and keep it locked until it is removed."""
    cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache) as folder, ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # some file systems have no locks
            held.enter_context(FileLock(Path(folder, LOCK)))
        yield Path(folder)


def remove_abandoned(cache: Path) -> None:
    """Remove the temporary folders that killed processes have left in `cache`.

    The system releases the lock of a process that dies. A folder stays if it is locked, or if the
    file system has no locks.
    """
    with suppress(OSError):
        for folder in list(cache.glob(PATTERN)):
            with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError
                _remove_if_abandoned(folder)


def _remove_if_abandoned(folder: Path) -> None:
    last_change = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
    if folder.is_symlink() or time.time() - last_change < IDLE_SECONDS:
        return
    with FileLock(folder / LOCK, timeout=0):
        pass  # it could be locked, so its writer is dead
    shutil.rmtree(folder)
