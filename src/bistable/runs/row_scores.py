"""`rows.npz`: what intervals need of the rows' scores, where all repeats share their rows."""

import math
import re
from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from bistable.migrations.checkpoints import migrate_row_scores
from bistable.runs.files import replacing
from bistable.statistics.row_error import UNKNOWN, RowError

# These metrics' rows are kept at every evaluation, so that any two steps can be paired.
TRACED = ("val_loss", "heldout_loss", "swap_gap")
# A run with a control keeps these too, to pair its own best step with the control's.
TRACED_WITH_CONTROL = (*TRACED, "control_loss", "test_loss")
# The metrics that are means over rows, for a folder that does not list them.
OVER_ROWS = r"(train|val|test|heldout)_.+|(swap_|fold_)?gap"


class RowScores:
    """Each mean's `RowError` at every evaluation, with its `parts` at the latest one.

    Args:
        stored: What `arrays` returned.
        pool: The fingerprint of the samples.
        shared: Whether the repeats share their rows, even if none are recorded.
    """

    def __init__(
        self, stored: Mapping[str, Any] | None = None, pool: str | None = None, shared: bool = False
    ) -> None:
        self.pool, self.shared = pool, shared
        #: For each metric, the `rows` and the `share` of its errors.
        self._sizes: dict[str, tuple[float, float]] = {}
        #: For each step, the number of repeats that have not diverged, and then the `squares`
        #: of each metric.
        self._squares: dict[int, np.ndarray] = {}
        #: The metrics whose rows are kept at every evaluation.
        self._traced: list[str] = []
        #: For each step, the `parts` of each traced metric at the places `_own`.
        self._traces: dict[int, np.ndarray] = {}
        self._own, self._last, self._last_k = np.empty(0, int), np.empty((0, 0), np.float32), -1
        if stored:
            self._restore({name: _array(value) for name, value in stored.items()})

    def __bool__(self) -> bool:
        return bool(self._squares)

    def append(self, k: int, errors: Mapping[str, RowError], own: np.ndarray) -> None:
        """Add one evaluation. `own` has the places among the `parts` that are traced.

        The first evaluation decides what is kept, so a continued run keeps what it began with.
        """
        if not self._sizes:
            self._sizes = {name: (error.rows, error.share) for name, error in errors.items()}
            wanted = TRACED_WITH_CONTROL if "control_loss" in errors else TRACED
            self._traced, self._own = [name for name in errors if name in wanted], own
        ordered = [errors[name] for name in self._sizes]
        self._squares[k] = np.array([ordered[0].repeats, *(error.squares for error in ordered)])
        with np.errstate(over="ignore"):
            self._last = np.array([error.parts for error in ordered], np.float32)
        self._last_k = k
        self._traces[k] = self._last[[name in self._traced for name in self._sizes]][:, self._own]

    def drop(self, k: int) -> None:
        """Forget the latest evaluation, at step `k`, where a longer run would not have made one."""
        self._squares.pop(k, None)
        self._traces.pop(k, None)

    def error(self, metric: str, k: int | np.ndarray) -> RowError | None:
        """Return a metric's `RowError` at a step, or without its `parts` at several steps.

        It is None if the metric is no mean over shared rows.
        """
        if metric not in self._sizes:
            return UNKNOWN if self.shared and not self and re.fullmatch(OVER_ROWS, metric) else None
        place, unknown = list(self._sizes).index(metric), np.full(1 + len(self._sizes), math.nan)
        table = np.array([self._squares.get(step, unknown) for step in np.ravel(k).tolist()])
        repeats, squares = np.nan_to_num(table[:, 0]), table[:, 1 + place]
        if np.ndim(k):
            return RowError(squares, *self._sizes[metric], repeats)
        parts = self._parts(metric, int(k)) if np.isfinite(squares[0]) else None
        return RowError(squares[0], *self._sizes[metric], repeats[0], parts, self.pool)

    def _parts(self, metric: str, k: int) -> np.ndarray | None:
        """Return each row's part of a metric's error at step `k`, or None if they were not kept."""
        if k == self._last_k:
            last = np.asarray(self._last[list(self._sizes).index(metric)], float)
            return None if np.isnan(last).all() else last
        if metric not in self._traced:
            return None
        parts = np.zeros(self._last.shape[1])
        parts[self._own] = self._traces[k][self._traced.index(metric)]
        return parts

    def arrays(self) -> dict[str, Any]:
        """Return the arrays of `rows.npz`, which docs/stored-formats.md describes."""
        return {
            "metrics": np.array(list(self._sizes)),
            "sizes": np.array(list(self._sizes.values())),
            "k": np.array(list(self._squares)),
            "squares": np.array(list(self._squares.values())),
            "traced": np.array([name in self._traced for name in self._sizes]),
            "traces": np.array(list(self._traces.values())),
            "own": self._own,
            "last": self._last,
            "last_k": np.array(self._last_k),
        }

    def state(self) -> dict[str, Any] | None:
        """Return the `arrays` as tensors and plain values for a checkpoint, or None if empty."""
        import torch  # which a report does without

        tensors = {n: torch.from_numpy(v) for n, v in self.arrays().items() if n != "metrics"}
        return tensors | {"metrics": list(self._sizes)} if self else None

    def _restore(self, stored: dict[str, Any]) -> None:
        stored = migrate_row_scores(stored)
        steps = stored["k"].tolist()
        self._sizes = dict(
            zip(stored["metrics"].tolist(), map(tuple, stored["sizes"]), strict=True)
        )
        traced = stored["traced"]
        self._traced = list(compress(self._sizes, traced))
        self._squares = dict(zip(steps, stored["squares"], strict=True))
        self._traces = dict(zip(steps, stored["traces"], strict=True))
        self._own, self._last, self._last_k = stored["own"], stored["last"], int(stored["last_k"])

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            np.savez(file, **self.arrays())


def _array(value: Any) -> np.ndarray:
    """Return a stored value as an array. Lightning may have moved a tensor to a GPU."""
    return np.asarray(value.cpu() if hasattr(value, "cpu") else value)
