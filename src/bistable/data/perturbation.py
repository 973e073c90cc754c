"""The sets that twins and neighbours need, beside the training, validation and test sets."""

from dataclasses import dataclass

import numpy as np

from bistable.core.randomness import generator


@dataclass(frozen=True)
class Perturbation:
    """How the copies of a replica differ from it, which decides the sets that a split needs.

    Attributes:
        name: The set that twins and neighbours change: "val", or "train" on a single level.
        swap: Whether there is a twin, which needs a second set of that size.
        neighbours: The number of neighbours, each of which needs one spare sample.
        hold_out: Whether to hold out test samples if the user's files have none.
        folds: The number of folds.
    """

    name: str
    swap: bool
    neighbours: int
    hold_out: bool = True
    folds: int = 0

    def sizes(self, train: int, val: int, test: int) -> dict[str, int]:
        """Return the size of every set by name, including the ghost set and the spare set."""
        sizes = {"train": train, "val": val, "test": test}
        return sizes | {"ghost": sizes[self.name] if self.swap else 0, "spare": self.neighbours}

    def edited(self, size: int, seed: int, repeat: int) -> np.ndarray:
        """Return the position that each neighbour replaces in a perturbed set of this size."""
        return generator(seed, repeat, "edit").permutation(size)[: self.neighbours]
