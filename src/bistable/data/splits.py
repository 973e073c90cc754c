"""Splitting a source's samples into the sets of each repeat.

Beside `train`, `val` and `test` there is `ghost`, on which a twin trains, and `spare`, from which
neighbours take their fresh samples. `dividing.py` chooses the sets' rows among given samples, and
`generating.py` draws them from a population. This file then plants the noise.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import generator
from bistable.core.settings import Split
from bistable.data.classes import only_classes
from bistable.data.dividing import divide
from bistable.data.generating import generate_sets
from bistable.data.noise import corrupt, displace, thin
from bistable.data.perturbation import Perturbation
from bistable.data.samples import Population, Samples, Source


@dataclass(frozen=True)
class Labelled:
    """One set, such as the training set, of every repeat.

    Attributes:
        rows: The samples' rows in the pool, shaped (repeats, size).
        targets: Their targets, including any planted noise, shaped (repeats, size, ...).
        redrawn: A mask of the targets that the noise has redrawn, shaped (repeats, size).
    """

    rows: np.ndarray
    targets: np.ndarray
    redrawn: np.ndarray


def deal(
    source: Source, split: Split, perturbation: Perturbation, seed: int, repeats: int
) -> tuple[Samples, dict[str, Labelled]]:
    """Split the source for each repeat, and plant the imbalance and the noise that `split` has.

    Return the pool of samples that all repeats share, and the sets by name.
    """
    # On a single level, the training, test, ghost and spare samples must have one distribution.
    iid = perturbation.name == "train"
    _check_split(source, split, iid)
    if isinstance(source, Population):
        samples, by_repeat = generate_sets(source, split, perturbation, seed, repeats)
    else:
        if split.classes is not None:
            source = only_classes(source, split.classes)
        samples = source
        by_repeat = divide(samples, split, perturbation, seed, repeats)

    if split.imbalance > 1 and split.thin_after_split:
        for repeat, rows in enumerate(by_repeat):
            labels, rng = samples.targets[rows["train"]], generator(seed, repeat, "imbalance")
            rows["train"] = rows["train"][thin(labels, len(samples.classes), split.imbalance, rng)]

    plant = _noise_function(source, split, seed, iid) if split.noise else None
    sets = {}
    for name in by_repeat[0]:
        targets = [samples.targets[rows[name]] for rows in by_repeat]
        redrawn = [np.zeros(len(each), bool) for each in targets]
        if plant and (name == "train" or (iid and name != "val")):
            for r in range(repeats):
                targets[r], redrawn[r] = plant(targets[r], generator(seed, r, f"noise {name}"))
        rows_of_set = np.stack([rows[name] for rows in by_repeat])
        sets[name] = Labelled(rows_of_set, np.stack(targets), np.stack(redrawn))
    return samples, sets


def _noise_function(
    source: Source, split: Split, seed: int, iid: bool
) -> Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]:
    """Return a function that makes some of a set's targets wrong: labels, or else outliers."""
    if source.classes:
        return lambda labels, rng: corrupt(labels, source.classes, split, rng, iid)
    rng = generator(seed, 0, "spread")
    reference = source.targets if isinstance(source, Samples) else source.draw(1000, rng)[1]
    if reference.dtype.kind != "f" or not reference.std(axis=0).any():
        raise InputError(
            "These data have neither classes nor float targets that vary. Set data.noise=0."
        )
    std = np.asarray(reference.std(axis=0))
    return lambda targets, rng: displace(targets, std, split, rng, iid)


def _check_split(source: Source, split: Split, iid: bool) -> None:
    """Raise InputError if the split's classes or noise do not suit the data or the solver."""
    needs_classes = {
        "data.noise_kind=uniform": split.noise > 0 and split.noise_kind != "uniform",
        "data.imbalance=1": split.imbalance > 1,
        "data.classes=null": split.classes is not None,
        "data.balanced=false": split.balanced,
    }
    cures = [cure for cure, is_needed in needs_classes.items() if is_needed]
    if isinstance(source, Population) and source.made_of and (cures or split.augment):
        cure = " and ".join(cures) or "data.augment=false"
        raise InputError(f"Each sample is a whole task here, and is used as it is. Set {cure}.")
    if cures and not source.classes:
        raise InputError(f"These data have no classes. Set {' and '.join(cures)}.")
    if split.classes is not None and isinstance(source, Population):
        raise InputError(
            "data.classes chooses among a fixed set of samples, and this source draws fresh ones. "
            "Set data.classes=null."
        )
    if split.pairs is not None and split.noise_kind != "pairs":
        raise InputError("data.pairs has no effect unless you add data.noise_kind=pairs.")
    if iid and (split.imbalance > 1 or split.balanced):
        raise InputError(
            "A single-level gap needs training and test samples from one distribution. "
            "Set data.imbalance=1 and data.balanced=false, or choose a bilevel solver."
        )
