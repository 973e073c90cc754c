"""Processes that call a function in the background, run by PyTorch's `DataLoader`."""

import atexit
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader, Dataset

from bistable.core.signals import die_with

# Named, because the default in a sweep's joblib workers is one that a DataLoader cannot use.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class Workers:
    """Processes that work on one list of keys at a time, until they are closed.

    Args:
        function: Takes a list of keys, and returns a result for each.
        count: The number of processes.
    """

    def __init__(self, function: Callable[[Sequence[Any]], list[Any]], count: int) -> None:
        self.count = count
        self._tasks: list[Sequence[Any]] = []
        self._loader = DataLoader(
            _Calls(function),
            batch_size=None,
            sampler=self._tasks,
            collate_fn=_unchanged,
            num_workers=count,
            persistent_workers=True,
            worker_init_fn=partial(_prepare_worker, os.getpid()),
            multiprocessing_context=START_METHOD,
            generator=torch.Generator(),  # or the loader would draw from the global one
        )
        self._results: Any = iter(self._loader)
        atexit.register(self.close)

    def start(self, keys: Sequence[Any]) -> None:
        """Divide the keys among the workers, and return at once. `collect` the last ones first."""
        self._tasks[:] = [keys[i :: self.count] for i in range(self.count)]
        self._results = iter(self._loader)

    def collect(self) -> dict[Any, Any]:
        """Wait for the keys that were started, and return their results.

        The keys of a worker whose call has raised an error are left out.
        """
        return {key: result for part in self._results for key, result in part.items()}

    def close(self) -> None:
        """End the processes. A DataLoader has no public way to do so."""
        atexit.unregister(self.close)
        self._results._shutdown_workers()
        for process in self._results._workers:
            process.kill()  # in case that it is stuck
            process.join()


class _Calls(Dataset[dict[Any, Any]]):
    """A dataset whose index is a list of keys, and whose item is the function's results."""

    def __init__(self, function: Callable[[Sequence[Any]], list[Any]]) -> None:
        self.function = function

    def __getitem__(self, keys: Sequence[Any]) -> dict[Any, Any]:
        try:
            return dict(zip(keys, self.function(keys), strict=True))
        except Exception:
            return {}


def _unchanged(results: Any) -> Any:
    return results


def _prepare_worker(parent: int, _: int) -> None:
    """Make a worker end only with its parent, and give it its own position in each open file.

    Ctrl-C and a scheduler's SIGTERM reach all processes of a job, which needs its workers until it
    has finished its step. And a forked process shares the position in a file with its siblings, so
    they would read each other's bytes from a file that the dataset keeps open.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    die_with(parent)
    if START_METHOD != "fork":
        return
    for file in psutil.Process().open_files():
        if file.mode == "r":
            with suppress(OSError), Path(file.path).open("rb", buffering=0) as reopened:
                reopened.seek(file.position)
                os.dup2(reopened.fileno(), file.fd)
