"""What a source returns: a fixed set of samples, or a population to draw fresh ones from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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
        inputs: Numbers of any shape. `uint8` stands for pixels, shaped (channels, height, width),
            which are divided by 255 when a batch is drawn. A memory-mapped array, or a torch
            `Dataset` whose targets are ignored, is read by the batch. A dictionary of arrays
            gives named tensors that keep their types, as a `Dataset` of dictionaries does.
        targets: Class numbers from 0. Without `classes`: floats of any shape, sequences of whole
            numbers, or nothing.
        classes: The name of each class.
        roles: Each sample's `Role`. Without them, every repeat splits the pool at random.
        ids: The user's name for each sample. Without them, a sample goes by its row in the pool.
        cells: The features as the user wrote them, as text, for showing rows in a report.
        encoding: How the inputs were made from the files, in JSON's types, to repeat on new data.
        notes: How the files were read, a sentence each. One that is a `Caution`, or starts with
            "Warning: ", is shown as a warning.
        novel: The numbers of the classes that few-shot learning keeps out of training.
        pictures: For a report, the 8-bit images whose features the inputs are.
        fields: Further arrays with a row for each sample, which batches hold under these names.
            `group` numbers each sample's group, and samples of one `document` share a set
            and a fold.
        groups: The name of each group. A sample of none, which is not trained on, has −1.
        lengths: The tokens of each sample, if its loss is a mean over them. Means over a set are
            then for each token, and come with a perplexity.
        scored: The most training samples that an evaluation scores, if not all.
        aliases: What the data call the `inputs` and the `targets`, as {their name: ours}.
        benchmark: Whether results are about this very pool, as for the built-in data. Otherwise
            they are about new rows like these, and intervals count the error of their draw.
        allow: The doubts about these samples to overrule, as a refusal names them.
        examined: Whether the samples have passed those doubts already, as a reader's have.
        copies_only: Whether `document` joins nothing but copies, which cleaning finds by itself.
    """

    inputs: Any
    targets: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.int64))
    classes: Sequence[str] = ()
    roles: np.ndarray | None = None
    ids: Sequence[str] | None = None
    cells: pd.DataFrame | None = None
    encoding: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    novel: Sequence[int] = ()
    pictures: np.ndarray | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    groups: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    benchmark: bool = False
    lengths: np.ndarray | None = None
    scored: int | None = None
    allow: str | Sequence[str] = ()
    examined: bool = False
    copies_only: bool = False

    @property
    def nothing_trusted(self) -> bool:
        """Whether the samples have roles, and none of them is trusted enough to validate on."""
        return self.roles is not None and Role.TRUSTED not in self.roles

    @property
    def has_features(self) -> bool:
        """Whether batches hold the inputs as floats. Token ids and the like keep their type."""
        kind, shape = self.inputs.dtype, self.inputs.shape
        if kind.kind == "f" or (kind == np.uint8 and len(shape) == 4):
            return True
        sequences = self.targets.ndim > 1 and self.targets.dtype.kind != "f"
        return not (sequences or "inputs" in self.aliases.values())


Draw = Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Population:
    """A distribution. `draw(n, rng)` returns the inputs and targets of n fresh samples.

    Attributes:
        draw_training: Draws the training set, if that is of another kind.
        made_of: The samples whose rows the drawn inputs name, if they do.
        notes: As those of `Samples`.
    """

    draw: Draw
    classes: Sequence[str] = ()
    draw_training: Draw | None = None
    made_of: Samples | None = None
    notes: Sequence[str] = ()


Source = Samples | Population
