"""Small populations whose inputs have norm 1, so that a loss's constants are known exactly.

Each uses one row of normal numbers per sample, so a small set is a prefix of a large one.
"""

import math

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt, validate_call
from scipy.special import expit, ndtr

from bistable.core.settings import STRICT, Fraction
from bistable.data.samples import Population


@validate_call(config=STRICT)
def regression(
    dim: PositiveInt = 4, correlation: Fraction = 0.8, spread: NonNegativeFloat = 0.5
) -> Population:
    """Return a linear regression with two targets: the outer loss's, and then the inner loss's.

    The inputs are two vectors (a, b), and the targets follow different linear models of them. With
    one model, or with a and b uncorrelated, the two levels would agree and the hypergradient would
    not matter.

    Args:
        dim: The number of entries of a, and of b.
        correlation: The correlation between an entry of a and that of b, before normalization.
        spread: The standard deviation of the noise on the targets.
    """
    outer = np.concatenate([np.ones(dim), -np.ones(dim) / 2])
    inner = np.concatenate([np.zeros(dim), np.ones(dim)])

    def draw(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        a, other, noise = np.split(rng.normal(size=(n, 2 * dim + 2)), [dim, 2 * dim], axis=1)
        inputs = _normalized(
            np.hstack([a, correlation * a + math.sqrt(1 - correlation**2) * other])
        )
        return inputs, inputs @ np.stack([outer, inner], axis=1) + spread * noise

    return Population(draw)


@validate_call(config=STRICT)
def logistic(dim: PositiveInt = 10, signal: NonNegativeFloat = 2.0) -> Population:
    """Return a population of two classes that follow a logistic model.

    Args:
        dim: The number of inputs.
        signal: The standard deviation of the true logit. A larger one makes the task easier.
    """

    def draw(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        normal = rng.normal(size=(n, dim + 1))
        inputs = _normalized(normal[:, :dim])
        return inputs, (ndtr(normal[:, dim]) < expit(signal * inputs.sum(axis=1))).astype(np.int64)

    return Population(draw, classes=("0", "1"))


def _normalized(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
