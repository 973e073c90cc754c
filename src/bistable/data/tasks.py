"""Few-shot tasks, drawn from the classes of a set of samples."""

import numpy as np

from bistable.core.errors import InputError
from bistable.data.samples import Population, Samples

# One class in so many is kept out of training, unless the source names its novel classes.
NOVEL_ONE_IN = 5


def every_so_many(classes: int, at_least: int = 1) -> np.ndarray:
    """Return the indices of the classes to hold out as novel, evenly spaced among `classes`."""
    count = max(classes // NOVEL_ONE_IN, at_least)
    return (np.arange(1, count + 1) * classes) // count - 1


class Tasks:
    """The few-shot tasks that can be made of some samples.

    A task is an array of rows of `samples`, shaped (ways, shots + queries). For each class, the
    support set comes first, and the query set after it.

    Args:
        samples: Samples with classes. A class with too few samples for a task is left out.
        ways: The number of classes in a task.
        shots: The number of support samples of each class.
        queries: The number of query samples of each class.
    """

    def __init__(self, samples: Samples, ways: int, shots: int, queries: int) -> None:
        self.samples, self.ways, self.shots, self.queries = samples, ways, shots, queries
        counts = np.bincount(samples.targets.astype(int), minlength=len(samples.classes))
        self.members = np.split(np.argsort(samples.targets, kind="stable"), counts.cumsum()[:-1])
        usable = np.flatnonzero(counts >= shots + queries)
        self.left_out = len(counts) - len(usable)
        if len(samples.novel):
            self.novel = np.intersect1d(usable, samples.novel)
        elif len(usable):
            self.novel = usable[every_so_many(len(usable), ways)]
        else:
            self.novel = usable
        self.known = np.setdiff1d(usable, self.novel)
        if min(len(self.known), len(set(self.novel))) < ways:
            raise InputError(
                f"problem.ways={ways} needs {ways} classes to train on and {ways} novel ones, each "
                f"with {shots + queries} samples (problem.shots + problem.queries). These data "
                f"have {len(usable)} such classes"
                + (f", {len(self.novel)} of them novel. " if len(samples.novel) else ". ")
                + "Lower these keys, or use data=omniglot."
            )

    def population(self, classes: np.ndarray) -> Population:
        """Return the population of tasks on these classes.

        In a task of the *training* set, the queries are taken from the support set.
        """

        def draw(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            size = self.shots + self.queries
            rows = np.empty((n, self.ways, size), np.int64)
            for task in rows:
                chosen = rng.choice(classes, self.ways, replace=False)
                task[:] = [rng.choice(self.members[c], size, replace=False) for c in chosen]
            return rows, np.zeros(n)

        def draw_training(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            rows, targets = draw(n, rng)
            rows[..., self.shots :] = rows[..., np.arange(self.queries) % self.shots]
            return rows, targets

        return Population(draw, (), draw_training, self.samples, self._notes())

    def _notes(self) -> list[str]:
        small = f" {self.left_out} more have too few samples for a task." if self.left_out else ""
        return [
            *self.samples.notes,
            f"A sample is a {self.ways}-way {self.shots}-shot task. Tasks come from "
            f"{len(self.known)} classes, and those of novel_error from {len(self.novel)} others."
            + small,
        ]
