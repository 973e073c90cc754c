"""Validation and test sets that have equally many samples of each class.

Position i of such a set holds a sample of the class i modulo the number of classes. A twin's set is
laid out alike, and a neighbour's fresh sample has the class of the one that it replaces.
"""

import numpy as np

from bistable.core.errors import InputError
from bistable.data.classes import class_counts, matching
from bistable.data.perturbation import Perturbation
from bistable.data.samples import Role, Samples


def balanced_labels(size: int, classes: int, key: str) -> np.ndarray:
    """Return the labels of a balanced set, whose size the config key `key` has given."""
    if size % classes:
        larger = size + -size % classes
        raise InputError(
            f"{key}={size}, but data.balanced needs a multiple of the {classes} classes. "
            f"Take {key}={larger}, for example."
        )
    return np.arange(size) % classes


def validation_labels(
    size: int, classes: int, perturbation: Perturbation, seed: int, repeat: int
) -> dict[str, np.ndarray]:
    """Return the labels of a balanced validation set, of its twin's, and of the spare samples."""
    val = balanced_labels(size, classes, "data.n_val")
    ghost = val if perturbation.swap else val[:0]
    spare = val[perturbation.edited(len(val), seed, repeat)]
    return {"val": val, "ghost": ghost, "spare": spare}


class Remaining:
    """The rows of one role that no set of a repeat has taken yet.

    Args:
        samples: The pool.
        role: The role of the rows.
        rng: The repeat's generator.
    """

    def __init__(self, samples: Samples, role: Role, rng: np.random.Generator) -> None:
        self.rows, self.classes, self.rng = samples.rows_with(role), samples.classes, rng
        self.labels = samples.targets[self.rows]
        self.role_name = {Role.TRAIN: "", Role.TRUSTED: "trusted ", Role.TEST: "test "}[role]
        names = self.rows if samples.documents is None else samples.documents[self.rows]
        _, self.documents, sizes = np.unique(names, return_inverse=True, return_counts=True)
        #: The most rows of a class that a set wastes, if it takes only a part of a document.
        self.gap = int(sizes.max(initial=1)) - 1
        self.free = np.ones(len(self.rows), bool)
        #: How many rows of each class are left at least, whichever the repeat.
        self.counts = class_counts(self.labels, len(self.classes))

    def size(
        self, asked: int | None, key: str, fraction: float, sets: int = 1, spare: int = 0
    ) -> int:
        """Return the size of a balanced set, or raise InputError if a class has too few rows.

        Args:
            asked: The size that the user has asked for, if any.
            key: Its key in the config.
            fraction: Without such a size, the set takes this fraction of the rarest class.
            sets: The number of sets of this size that must fit.
            spare: The number of spare samples that must fit beside them.
        """
        classes, rarest = len(self.classes), int(self.counts.argmin())
        gaps = self.gap * (sets - 1 + bool(spare))
        largest = classes * (int(self.counts[rarest] - spare - gaps) // sets)
        default = classes * max(1, int(fraction * class_counts(self.labels, classes).min()))
        size = asked or max(min(default, largest), classes)
        if size > largest:
            shared = ", beside the twin's or the neighbours'" if sets > 1 or spare else ""
            cure = f"The largest that fits{shared} is {key}={largest}."
            if largest <= 0:
                cure = "Add some, leave the class out by data.classes, or set data.balanced=false."
            raise InputError(
                f"A balanced set of {size} needs more than the {self.counts[rarest]} "
                f"{self.role_name}samples of the class {self.classes[rarest]!r} that are left. "
                f"{cure}"
            )
        return size

    def take(self, wanted: np.ndarray, most_of_a_class: int) -> np.ndarray:
        """Return random rows with the `wanted` labels. No later set gets any of their documents.

        `most_of_a_class` limits how often a label is wanted in any repeat.
        """
        order = self._shuffled()
        if (positions := matching(wanted, self.labels[order])) is None:
            raise InputError(
                "With each document kept in one set, a class has too few samples for the balanced "
                "sets. Set a lower data.n_val or data.n_test."
            )
        taken = order[positions]
        if len(taken):
            self.free &= ~np.isin(self.documents, self.documents[taken])
            self.counts = (self.counts - most_of_a_class - self.gap).clip(0)
        return np.asarray(self.rows[taken])

    def rest(self) -> np.ndarray:
        """Return all rows that are left, in random order."""
        order = self.rng.permutation(len(self.rows))
        return np.asarray(self.rows[order[self.free[order]]])

    def _shuffled(self) -> np.ndarray:
        """Return the positions of the free rows in random order, with each document's adjacent."""
        within, among = self.rng.random((2, len(self.rows)))
        order = np.lexsort((within, among[self.documents]))
        return np.asarray(order[self.free[order]])
