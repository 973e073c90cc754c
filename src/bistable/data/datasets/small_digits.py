"""The bundled digits at a quarter of their pixels, for experiments with many replicas."""

from dataclasses import replace

import numpy as np

from bistable.data.datasets.mnist import mnist10k
from bistable.data.samples import Samples


def small_digits() -> Samples:
    """Return `mnist10k` at 14 × 14 pixels, each of which is the mean of four."""
    digits = mnist10k()
    blocks = np.asarray(digits.inputs).reshape(-1, 1, 14, 2, 14, 2)
    return replace(digits, inputs=blocks.mean(axis=(3, 5)).round().astype(np.uint8))
