"""What a source returns: a fixed set of samples, or a population to draw fresh ones from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class Role(IntEnum):
    """The set that a user's files assign a sample to."""

    TRAIN = 0
    TRUSTED = 1
    TEST = 2


@dataclass(frozen=True, eq=False)
class Samples:
    """A pool of samples, one per row.

    Attributes:
        inputs: Floats of any shape. `uint8` stands for pixels, shaped (channels, height, width),
            which are divided by 255 when a batch is drawn.
        targets: Class numbers from 0, or floats of any shape if there are no `classes`.
        classes: The name of each class.
        roles: Each sample's `Role`. Without them, every repeat splits the pool at random.
        ids: The user's name for each sample. Without them, a sample goes by its row in the pool.
        cells: The features as the user wrote them, as text, for showing rows in a report.
        encoding: How the inputs were made from the files, in JSON's types, to repeat on new data.
        notes: How the files were read, a sentence each. One that is a `Caution`, or starts with
            "Warning: ", is shown as a warning.
        pictures: For a report, the 8-bit images whose features the inputs are.
    """

    inputs: np.ndarray
    targets: np.ndarray
    classes: Sequence[str] = ()
    roles: np.ndarray | None = None
    ids: Sequence[str] | None = None
    cells: pd.DataFrame | None = None
    encoding: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    pictures: np.ndarray | None = None


@dataclass(frozen=True)
class Population:
    """A distribution. `draw(n, rng)` returns the inputs and targets of n fresh samples."""

    draw: Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]
    classes: Sequence[str] = ()


Source = Samples | Population
