"""Standardising numbers by the statistics of the training rows, and noticing other scales."""

import warnings
from typing import Any

import numpy as np

Scale = dict[str, Any]  # "mean", "scale" and perhaps "limits" and "usual", in JSON's types
TAMED = "extreme values count as missing if all nines, or else as just beyond the ordinary ones,"
_LARGEST = np.finfo(np.float32).max
_NINES = 10.0 ** np.arange(2, 16) - 1  # how people write that a value is missing


def usable(values: np.ndarray) -> np.ndarray:
    """Which values are neither missing nor infinite, once they are 32-bit floats."""
    return np.abs(values) <= _LARGEST


def fit_scale(values: np.ndarray, axis: int | None = 0) -> Scale:
    """The mean and standard deviation of the usable values. A constant gets a deviation of 1."""
    known = usable(values)
    count = np.maximum(known.sum(axis), 1)
    mean = np.where(known, values, 0).sum(axis, dtype=np.float64) / count
    scale = np.sqrt(np.square(np.where(known, values - mean, 0)).sum(axis) / count)
    scale = np.where(scale > 1e-13 * np.abs(mean), scale, 1.0)
    return {"mean": mean.tolist(), "scale": scale.tolist()}


def fit_inputs(values: np.ndarray, tame: bool = True) -> Scale:
    """`fit_scale` with what is ordinary: in each column or, with more axes, in all alike."""
    found = np.apply_along_axis(_limits, 0, values if values.ndim < 3 else values.ravel(), tame)
    fitted = {"limits": found[:3].tolist(), "usual": found[3:].tolist()}
    return fit_scale(_tamed(values, fitted), 0 if values.ndim < 3 else None) | fitted


def _limits(column: np.ndarray, tame: bool) -> list[float]:
    """The ordinary values' range, how far beyond it a value is extreme, and their usual sizes.

    A value is not ordinary if it lies ten times as far from the median as the next, which none in a
    long tail does. For several it takes more, and in a sparse column more than a pixel can be.
    """
    column = column[usable(column)].astype(np.float64)
    if (coded := _is_code(column)).sum() < len(column) / 2:
        column = column[~coded]
    if len(column) < 20:
        return [np.nan] * 5
    distances = np.abs(column - np.median(column))
    far = -np.sort(-distances[distances > 0])
    gap, least = (10, 0.1) if len(far) >= len(column) / 2 else (300, 1)
    ranks = np.arange(min(max(len(far) // 20, 3), len(far) // 4))
    after = far[ranks + 1 + ranks // 2]
    jumps = far[ranks] > gap * np.sqrt(ranks + 1) * after.clip(least)
    column = column[distances <= 2 * after[jumps].min(initial=np.inf)]
    reach = (gap - 1) * max(np.ptp(column) / 2, least)
    sizes = np.abs(column[column != 0])
    q = np.quantile(sizes, [0.01, 0.1, 0.9, 0.99]) if len(sizes) >= 10 else np.full(4, np.nan)
    usual = min(5 * q[0], q[1]), max(q[2], q[3] / 5)
    return [column.min(), column.max(), reach if tame else np.nan, *usual]


def _is_code(values: np.ndarray) -> np.ndarray:
    return np.isin(np.trunc(np.abs(values)), _NINES)


def extreme(values: np.ndarray, fitted: Scale) -> np.ndarray:
    low, high, reach = np.array(fitted.get("limits", [None] * 3), float)
    return np.asarray(usable(values) & ((values < low - reach) | (values > high + reach)))


def _tamed(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """An extreme value is missing if it is all nines. Any other moves next to the ordinary ones."""
    if not (far := extreme(values, fitted)).any():
        return values
    low, high, _ = np.array(fitted["limits"], float)
    near = values.clip(low - (high - low) / 2, high + (high - low) / 2)
    return np.where(far, np.where(_is_code(values), np.nan, near), values)


def standardise(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Standard scores as float32. A missing or infinite value counts as the mean."""
    values = _tamed(values, fitted)
    scores = np.where(usable(values), values - np.asarray(fitted["mean"]), 0) / fitted["scale"]
    return scores.clip(-_LARGEST, _LARGEST).astype(np.float32)


def off_scale(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Which columns seem to be in another unit than the training rows' were."""
    mean, scale = np.array([fitted["mean"], fitted["scale"]])
    low, high, _ = np.array(fitted.get("limits", [None] * 3), float)
    small, large = np.array(fitted.get("usual", [None] * 2), float)
    known = usable(values) & ~(extreme(values, fitted) & _is_code(values))
    values = np.where(known, values.astype(float), np.nan).reshape(-1, *mean.shape)
    with warnings.catch_warnings(action="ignore"):
        size = np.nanquantile(np.where(values != 0, np.abs(values), np.nan), 0.5, axis=0)
        stretch, shrunk = np.nanstd(values, 0) / scale, np.nanmean(values, 0) < 0.6 * mean
    away = np.mean(np.abs(values - mean) > 10 * scale, 0) > 0.5
    by_percent = (size < small / 5) | (size > large * 5)
    by_percent &= np.sum(np.abs(values) > 0, 0) >= np.clip(len(values) / 2, 5, 30)
    by_inches = ((stretch < 0.6) & shrunk & (low >= 0)) | ((stretch > 1.7) & (size > large))
    by_inches &= np.sum((values < low) | (values > high), 0) >= max(8, len(values) / 4)
    return np.asarray(away | by_percent | by_inches)
