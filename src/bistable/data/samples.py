"""The two kinds of data source: a fixed set of samples, and a population that generates them."""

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

    Args:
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
        encoding: A record, in JSON's types, of how the inputs were made from the files, so that
            new data can be encoded in the same way. If it has an entry "pixels", with each
            channel's "mean" and "scale", then batches hold the pixels normalised by those.
        notes: Sentences that say how the files were read. One that is a `Caution`, or starts with
            "Warning: ", is shown as a warning.
        novel: The numbers of the classes that few-shot learning keeps out of training.
        pictures: If the inputs are features of images, those 8-bit images, to show in a report.
        fields: Further arrays with a row for each sample, which batches hold under these names.
            Two names are special. `group` numbers each sample's group, such as its source. Samples
            with the same `document` are kept in one set and in one fold.
        groups: The name of each group. A sample in none of them has the `group` −1, and is not
            trained on.
        aliases: The data's own names for the inputs and the targets, as in
            `{"input_ids": "inputs", "labels": "targets"}`.
        benchmark: Whether results are about this very pool, as for the built-in data. Otherwise
            they are about new rows like these, and intervals include the rows' sampling error.
            A benchmark whose `roles` trust no sample validates on some of its training samples.
        lengths: The number of tokens in each sample, if its loss is a mean over them. Means over a
            set are then per token, and come with a perplexity.
        scored: The largest number of training samples that an evaluation scores. None means all.
        allow: The names of the checks of the data to overrule. An error message gives the name.
        examined: Whether the samples have passed those checks already, as a file reader's have.
        copies_only: Whether `document` only joins duplicates, which cleaning finds by itself.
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
    def validates_on_training_rows(self) -> bool:
        """Whether each repeat takes its validation set from the same rows as its training set."""
        return self.roles is None or (self.benchmark and Role.TRUSTED not in self.roles)

    @property
    def nothing_trusted(self) -> bool:
        """Whether the samples have roles, and none of them is trusted enough to validate on."""
        return not (self.validates_on_training_rows or Role.TRUSTED in np.asarray(self.roles))

    @property
    def usable(self) -> np.ndarray:
        """A mask of the samples that sets may take. `Split.classes` labels the others −1."""
        return self.targets >= 0 if self.classes else np.ones(len(self.targets), bool)

    @property
    def documents(self) -> np.ndarray | None:
        """Each sample's document, or None unless the field `document` has one value for each."""
        documents = np.asarray(self.fields.get("document", ()))
        return documents if documents.shape == (len(self.targets),) else None

    def rows_with(self, role: Role) -> np.ndarray:
        """Return the usable rows that have this role. Without roles, all are training rows.

        Args:
            role: The set that the rows are assigned to.
        """
        roles = Role.TRAIN if self.roles is None else np.asarray(self.roles)
        return np.flatnonzero(self.usable & (roles == role))

    @property
    def has_features(self) -> bool:
        """Whether batches hold the inputs as floats. Token ids and the like keep their type."""
        kind, shape = self.inputs.dtype, self.inputs.shape
        if kind.kind == "f" or (kind == np.uint8 and len(shape) == 4):
            return True
        targets_are_sequences = self.targets.ndim > 1 and self.targets.dtype.kind != "f"
        inputs_are_named = "inputs" in self.aliases.values()
        return not (targets_are_sequences or inputs_are_named)


# Takes a number n and a generator, and returns the inputs and targets of n fresh samples.
SampleGenerator = Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Population:
    """A distribution, from which every set of every repeat gets fresh samples.

    Args:
        draw: `draw(n, rng)` returns the inputs and the targets of n fresh samples, as two arrays
            with n rows. It must take all its randomness from the NumPy generator `rng`.
        classes: The name of each class. Leave it empty for a regression.
        draw_training: Used instead of `draw` for the training set, if that has another
            distribution.
        made_of: If the generated inputs are row numbers, as in few-shot tasks, the samples that
            they refer to.
        notes: Sentences about the data that are shown to the user, as in `Samples`.
    """

    draw: SampleGenerator
    classes: Sequence[str] = ()
    draw_training: SampleGenerator | None = None
    made_of: Samples | None = None
    notes: Sequence[str] = ()


Source = Samples | Population
