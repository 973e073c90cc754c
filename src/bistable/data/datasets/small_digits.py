"""MNIST's digits at a quarter of their pixels, for experiments with many replicas."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bistable.data.datasets.mnist import mnist, mnist10k
from bistable.data.samples import Samples


def small_digits() -> Samples:
    """Return `mnist10k` at 14 × 14 pixels, each of which is the mean of four."""
    return _halved(mnist10k())


def small_mnist(root: Path) -> Samples:
    """Return the 60,000 training images of MNIST at 14 × 14 pixels.

    Args:
        root: The folder that holds the files, or to which they are downloaded.
    """
    return _halved(mnist(root))


def _halved(digits: Samples) -> Samples:
    blocks = np.asarray(digits.inputs).reshape(-1, 1, 14, 2, 14, 2)
    return replace(digits, inputs=blocks.mean(axis=(3, 5)).round().astype(np.uint8))
