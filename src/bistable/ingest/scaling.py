"""Standardising numbers by the statistics of the training rows."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

_LARGEST = np.finfo(np.float32).max


def usable(values: np.ndarray) -> np.ndarray:
    """Which values are neither missing nor infinite, once they are 32-bit floats."""
    return np.abs(values) <= _LARGEST


def statistics(values: np.ndarray, axis: int | None = 0) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of the usable values. A constant gets a deviation of 1."""
    known = usable(values)
    count = np.maximum(known.sum(axis), 1)
    mean = np.where(known, values, 0).sum(axis, dtype=np.float64) / count
    scale = np.sqrt(np.square(np.where(known, values - mean, 0)).sum(axis) / count)
    return mean, np.where(scale > 1e-13 * np.abs(mean), scale, 1.0)


def standardise(values: np.ndarray, mean: ArrayLike, scale: ArrayLike) -> np.ndarray:
    """Standard scores as float32. A missing or infinite value counts as the mean."""
    scores = np.where(usable(values), values - np.asarray(mean), 0) / np.asarray(scale)
    return scores.clip(-_LARGEST, _LARGEST).astype(np.float32)
