"""Deciding which repeats have diverged."""

import numpy as np
import pandas as pd
import torch

from bistable.core.params import trainable
from bistable.measurements.subject import Subject

# A loss has blown up if it exceeds this many times max(1, |val_loss at k = 0|).
BLOW_UP = 1000
# The columns that are compared with that limit.
IN_LOSS_UNITS = [
    "train_loss",
    "val_loss",
    "test_loss",
    "heldout_loss",
    "swap_gap",
    "replace_one_gap",
]


def diverged(solver: Subject, rows: pd.DataFrame, earlier: pd.DataFrame) -> np.ndarray:
    """Return for each repeat whether it has diverged, now or at an earlier evaluation.

    A repeat diverges when one of its losses blows up, or a variable of any of its replicas is not
    finite.

    Args:
        solver: The solver that has just been evaluated.
        rows: The metrics of this evaluation, with a row for each repeat.
        earlier: The metrics of all earlier evaluations.
    """
    repeats = solver.data.repeats
    first = earlier[:repeats] if len(earlier) else rows
    limit = BLOW_UP * np.maximum(first[["val_loss"]].abs().to_numpy(), 1)
    if not solver.data.size("test"):
        rows = rows.drop(columns="test_loss", errors="ignore")
    is_healthy = (rows.filter(IN_LOSS_UNITS).abs().to_numpy() <= limit).all(axis=1)
    for params in solver.output().values():
        for value in trainable(params).values():
            sums = value.sum(dim=tuple(range(1, value.ndim))) if value.ndim > 1 else value
            is_healthy &= torch.isfinite(sums).view(repeats, -1).all(dim=1).cpu().numpy()
    if len(earlier):
        is_healthy &= earlier["diverged"].to_numpy()[-repeats:] == 0
    return np.asarray(~is_healthy)
