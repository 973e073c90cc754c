"""Standardising numbers by the statistics of the training rows, and noticing other scales."""

import warnings
from typing import Any

import numpy as np

Scale = dict[str, Any]  # "mean", "scale" and perhaps "usual", in JSON's types
OFF_SCALE = (
    "far outside the scale of the training rows. Check that both use the same unit (percent or "
    "fractions, 0-255 or 0-1) and decimal mark."
)
_LARGEST = np.finfo(np.float32).max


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


def standardise(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Standard scores as float32. A missing or infinite value counts as the mean."""
    scores = np.where(usable(values), values - np.asarray(fitted["mean"]), 0) / fitted["scale"]
    return scores.clip(-_LARGEST, _LARGEST).astype(np.float32)


def magnitudes(values: np.ndarray, shares: Any = (0.1, 0.9), fewest: int = 10) -> np.ndarray:
    """Quantiles of the size of each column's values other than 0, or NaN where they are few."""
    sizes = np.abs(values.ravel() if values.ndim > 2 else values, dtype=np.float64)
    sizes[(sizes == 0) | ~usable(sizes)] = np.nan
    with warnings.catch_warnings(action="ignore"):
        return np.where((sizes > 0).sum(0) < fewest, np.nan, np.nanquantile(sizes, shares, axis=0))


def off_scale(values: np.ndarray, fitted: Scale) -> np.ndarray:
    """Which columns are mostly far from the mean, or much smaller or larger than is "usual"."""
    low, high = np.array(fitted.get("usual", [None, None]), dtype=float)
    typical = magnitudes(values, 0.5, fewest=5)
    away = (np.abs(standardise(values, fitted)) > 10).mean(None if values.ndim > 2 else 0)
    return np.asarray((away > 0.5) | (typical < low / 5) | (typical > high * 5))
