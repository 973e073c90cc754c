"""Standardising numbers by the statistics of the training rows, and noticing other scales."""

import warnings
from typing import Any

import numpy as np

Scale = dict[str, Any]  # "mean", "scale" and perhaps "limits" and "usual", in JSON's types
# The part of a message that tells the user what `standardise` does with extreme values.
TAMED = "extreme values count as missing if all nines, or else as just beyond the ordinary ones,"
# The largest number that float32 holds.
_LARGEST = np.finfo(np.float32).max
# A column with fewer values than this has no extreme ones.
_FEWEST_VALUES = 20
_NINES = 10.0 ** np.arange(2, 16) - 1  # how people write that a value is missing


def usable(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are neither missing nor infinite as 32-bit floats."""
    return np.abs(values) <= _LARGEST


def fit_scale(values: np.ndarray, axis: int | None = 0) -> Scale:
    """Return the mean and standard deviation of the usable values. A constant's deviation is 1."""
    known = usable(values)
    count = np.maximum(known.sum(axis), 1)
    mean = np.where(known, values, 0).sum(axis, dtype=np.float64) / count
    scale = np.sqrt(np.square(np.where(known, values - mean, 0)).sum(axis) / count)
    scale = np.where(scale > 1e-13 * np.abs(mean), scale, 1.0)
    return {"mean": mean.tolist(), "scale": scale.tolist()}


def fit_inputs(values: np.ndarray, tame: bool = True) -> Scale:
    """Return the mean and standard deviation without extremes, and the limits of ordinary values.

    A table, shaped (rows, columns), gets statistics for each column. An array with more axes gets
    one set for all its values. With `tame=False`, no value counts as extreme.
    """
    by_column = values.ndim < 3
    limits = np.apply_along_axis(_limits, 0, values if by_column else values.ravel(), tame)
    fitted = {"limits": limits[:3].tolist(), "usual": limits[3:].tolist()}
    return fit_scale(_without_extremes(values, fitted), 0 if by_column else None) | fitted


def stacked(columns: list[Scale]) -> Scale:
    """Return the statistics of a table, from those of each of its columns."""
    unknown = {"mean": None, "scale": None, "limits": [None] * 3, "usual": [None] * 2}
    return {
        key: np.array([each.get(key, default) for each in columns], float).T
        for key, default in unknown.items()
    }


def _limits(column: np.ndarray, tame: bool) -> list[float]:
    """Return five numbers that describe the ordinary values of a column, or NaNs if it is short.

    They are the smallest and the largest ordinary value; the margin beyond these after which a
    value is extreme; and a low and a high usual magnitude.

    A value is not ordinary if it lies ten times as far from the median as the next one, which does
    not happen in a mere long tail. Several such values need a larger jump. In a sparse column the
    factor is 300, which is more than the range of a pixel.
    """
    column = column[usable(column)].astype(np.float64)
    all_nines = _is_all_nines(column)
    if all_nines.sum() < len(column) / 2:
        column = column[~all_nines]
    if len(column) < _FEWEST_VALUES:
        return [np.nan] * 5
    distances = np.abs(column - np.median(column))
    descending = -np.sort(-distances[distances > 0])
    is_dense = len(descending) >= len(column) / 2
    factor, floor = (10, 0.1) if is_dense else (300, 1)
    # Look for a jump among the largest distances: about the top 5%, and at most a quarter.
    ranks = np.arange(min(max(len(descending) // 20, 3), len(descending) // 4))
    following = descending[ranks + 1 + ranks // 2]
    jumps = descending[ranks] > factor * np.sqrt(ranks + 1) * following.clip(floor)
    # The ordinary values are those below the last jump.
    column = column[distances <= 2 * following[jumps].min(initial=np.inf)]
    margin = (factor - 1) * max(np.ptp(column) / 2, floor)
    magnitudes = np.abs(column[column != 0])
    q = (
        np.quantile(magnitudes, [0.01, 0.1, 0.9, 0.99])
        if len(magnitudes) >= 10
        else np.full(4, np.nan)
    )
    usual = min(5 * q[0], q[1]), max(q[2], q[3] / 5)
    return [column.min(), column.max(), margin if tame else np.nan, *usual]


def _is_all_nines(values: np.ndarray) -> np.ndarray:
    """Return a mask of values such as 99 or -9999, which often stand for a missing value."""
    return np.isin(np.trunc(np.abs(values)), _NINES)


def extreme(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Return a mask of the values that lie far outside the ordinary range of `fit_inputs`."""
    low, high, margin = np.array(fitted.get("limits", [None] * 3), float)
    return np.asarray(usable(values) & ((values < low - margin) | (values > high + margin)))


def _without_extremes(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Replace extreme values: by NaN if they are all nines, and otherwise by clipping them.

    They are clipped to the ordinary range, widened by half of its width at each end.
    """
    if not (far := extreme(values, fitted)).any():
        return values
    low, high, _ = np.array(fitted["limits"], float)
    near = values.clip(low - (high - low) / 2, high + (high - low) / 2)
    return np.where(far, np.where(_is_all_nines(values), np.nan, near), values)


def standardise(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Return standard scores as float32. A missing or infinite value counts as the mean."""
    values = _without_extremes(values, fitted)
    scores = np.where(usable(values), values - np.asarray(fitted["mean"]), 0) / fitted["scale"]
    return scores.clip(-_LARGEST, _LARGEST).astype(np.float32)


def off_scale(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Return a mask of the columns that seem to be in another unit than in the training rows.

    There are three signs. Most values lie ten standard deviations from the mean. Or their magnitude
    differs by a large factor, as between percentages and fractions. Or their spread differs by a
    small factor and many are out of range, as between inches and centimetres.
    """
    mean, scale = np.array([fitted["mean"], fitted["scale"]])
    low, high, _ = np.array(fitted.get("limits", [None] * 3), float)
    small, large = np.array(fitted.get("usual", [None] * 2), float)
    known = usable(values) & ~(extreme(values, fitted) & _is_all_nines(values))
    values = np.where(known, values.astype(float), np.nan).reshape(-1, *mean.shape)
    with warnings.catch_warnings(action="ignore"):
        magnitude = np.nanmedian(np.where(values != 0, np.abs(values), np.nan), axis=0)
        stretch, shrunk = np.nanstd(values, 0) / scale, np.nanmean(values, 0) < 0.6 * mean
    far_from_mean = np.mean(np.abs(values - mean) > 10 * scale, 0) > 0.5
    tiny = magnitude < small / 5
    if len(values) < 12:  # in a wide table, most of a few values are somewhere near 0 by chance
        tiny &= ~np.any(np.abs(values) > small, axis=0)
    large_factor = tiny | (magnitude > large * 5)
    large_factor &= np.sum(np.abs(values) > 0, 0) >= np.clip(len(values) / 2, 5, 30)
    small_factor = ((stretch < 0.6) & shrunk & (low >= 0)) | ((stretch > 1.7) & (magnitude > large))
    small_factor &= np.sum((values < low) | (values > high), 0) >= max(8, len(values) / 4)
    return np.asarray(far_from_mean | large_factor | small_factor)
