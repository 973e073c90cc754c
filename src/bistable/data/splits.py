"""Splitting a source's samples into the sets of each repeat.

Beside `train`, `val` and `test` there is `ghost`, on which a twin trains, and `spare`, from which
neighbours take their fresh samples.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import generator
from bistable.core.settings import Split
from bistable.data.balanced import Remaining, balanced_labels
from bistable.data.classes import generate_matching, only_classes
from bistable.data.long_tail import long_tail, sure_counts, tail_labels
from bistable.data.noise import corrupt, displace, thin
from bistable.data.samples import Population, Role, Samples, Source

# The fraction of a set that is held out for testing, if the user's files have no test set.
HELD_OUT = 0.25
# Without roles or a size, the validation set and the test set each take one sample in so many.
ONE_IN = 10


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
        samples, by_repeat = _generate_sets(source, split, perturbation, seed, repeats)
    else:
        if split.classes is not None:
            source = only_classes(source, split.classes)
        samples = source
        by_repeat = [_split_once(samples, split, perturbation, seed, r) for r in range(repeats)]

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


def _sizes(split: Split, perturbation: Perturbation) -> dict[str, int]:
    """Return the sizes of the sets that a population generates. The user must have given them."""
    if split.n_train is None or split.n_val is None or split.n_test is None:
        raise InputError(
            "This source draws as many fresh samples as it is asked for. "
            "Give numbers for data.n_train, data.n_val and data.n_test."
        )
    return perturbation.sizes(split.n_train, split.n_val, split.n_test)


def _generate_sets(
    population: Population, split: Split, perturbation: Perturbation, seed: int, repeats: int
) -> tuple[Samples, list[dict[str, np.ndarray]]]:
    """Generate every set of every repeat. Return them as one pool, and each repeat's rows in it."""
    sizes, classes = _sizes(split, perturbation), len(population.classes)
    generated, by_repeat, used = [], [], 0
    for repeat in range(repeats):
        rows, labels = {}, {}
        if split.balanced:
            labels = _balanced_sets(sizes["val"], classes, perturbation, seed, repeat)
            labels["test"] = balanced_labels(sizes["test"], classes, "data.n_test")
        if _has_long_tail(split):
            rng = generator(seed, repeat, "imbalance")
            labels["train"] = tail_labels(sizes["train"], population.classes, split.imbalance, rng)
        for name, size in sizes.items():
            generate = population.draw
            if name == "train" and population.draw_training:
                generate = population.draw_training
            rng = generator(seed, repeat, f"draw {name}")
            if name in labels:
                generated.append(generate_matching(labels[name], generate, rng))
            else:
                generated.append(generate(size, rng))
            rows[name], used = np.arange(used, used + size), used + size
        by_repeat.append(rows)
    inputs, targets = (np.concatenate(parts) for parts in zip(*generated, strict=True))
    return Samples(inputs, targets, population.classes, notes=population.notes), by_repeat


def _has_long_tail(split: Split) -> bool:
    """Return whether the training set is drawn class by class."""
    return split.imbalance > 1 and not split.thin_after_split


def _split_once(
    samples: Samples, split: Split, perturbation: Perturbation, seed: int, repeat: int
) -> dict[str, np.ndarray]:
    """Return the rows of each set of one repeat."""
    rng = generator(seed, repeat, "split")
    split_freely = _split_at_random if samples.validates_on_training_rows else _split_by_roles
    if not (split.balanced or _has_long_tail(split)):
        return split_freely(samples, split, perturbation, rng)

    # The other sets come first, and the training set is chosen from all rows that they leave.
    if split.balanced:
        rows, counts = _split_balanced(samples, split, perturbation, seed, repeat)
    else:
        rows = split_freely(samples, replace(split, n_train=None), perturbation, rng)
        labels = samples.targets[samples.rows_with(Role.TRAIN)]
        counts = sure_counts(labels, len(samples.classes), len(rows["train"]))
    if _has_long_tail(split):
        rng = generator(seed, repeat, "imbalance")
        return rows | {"train": long_tail(samples, rows["train"], counts, split, rng)}
    size = split.n_train or max(1, int(counts.sum()))
    return rows | _cut(rows["train"], {"train": size}, "The balanced sets leave")


def _balanced_sets(
    size: int, classes: int, perturbation: Perturbation, seed: int, repeat: int
) -> dict[str, np.ndarray]:
    """Return the labels of a balanced validation set, of its twin's, and of the spare samples."""
    val = balanced_labels(size, classes, "data.n_val")
    ghost = val if perturbation.swap else val[:0]
    spare = val[perturbation.edited(len(val), seed, repeat)]
    return {"val": val, "ghost": ghost, "spare": spare}


def _split_balanced(
    samples: Samples, split: Split, perturbation: Perturbation, seed: int, repeat: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the rows of one repeat's balanced sets, and as "train" all that are left to train on.

    Also return how many of each class are left to train on in every repeat.
    """
    if samples.nothing_trusted:
        raise InputError("No rows are trusted, so none can be balanced. Set data.balanced=false.")
    classes, rng = len(samples.classes), generator(seed, repeat, "split")
    train, trusted, test = (Remaining(samples, role, rng) for role in Role)
    val_fraction, test_fraction = 1.0, HELD_OUT
    if samples.validates_on_training_rows:
        trusted, val_fraction, test_fraction = train, 1 / ONE_IN, 1 / ONE_IN

    rows = {"test": np.empty(0, int)}
    has_test_rows = samples.roles is not None and Role.TEST in samples.roles
    if has_test_rows or trusted is train or perturbation.hold_out or split.n_test:
        origin, fraction = (test, 1.0) if has_test_rows else (trusted, test_fraction)
        size = origin.size(split.n_test, "data.n_test", fraction)
        rows["test"] = origin.take(balanced_labels(size, classes, "data.n_test"), size // classes)

    sets, neighbours = 1 + perturbation.swap, perturbation.neighbours
    size = trusted.size(split.n_val, "data.n_val", val_fraction, sets, neighbours)
    labels = _balanced_sets(size, classes, perturbation, seed, repeat)
    for name in ("val", "ghost"):
        rows[name] = trusted.take(labels[name], size // classes)
    rows["spare"] = trusted.take(labels["spare"], min(neighbours, size // classes))
    return {"train": train.rest()} | rows, train.counts


def _split_at_random(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the rows of each set of one repeat, for samples that have no trusted set of their own.

    A benchmark's official test samples make up the test set, if there are any.
    """
    order, test = (rng.permutation(samples.rows_with(role)) for role in (Role.TRAIN, Role.TEST))
    default_size = max(1, len(order) // ONE_IN)
    order, gap = _order_by_document(samples, order, rng)
    held_out = 0 if len(test) else split.n_test or default_size
    others = perturbation.sizes(0, split.n_val or default_size, held_out)
    # One gap comes before each set but the first: test, val, and any ghost and spare set.
    gaps = gap * (2 + perturbation.swap + bool(perturbation.neighbours))
    left = len(order) - gaps - sum(others.values())
    if perturbation.swap and perturbation.name == "train":
        left //= 2  # the ghost set is as large as the training set
    sizes = perturbation.sizes(split.n_train or max(1, left), others["val"], others["test"])
    names = ("train", "test", "val", "spare", "ghost")
    rows = _cut(order, {name: sizes[name] for name in names}, "The data set has", gap)
    if len(test):
        rows |= _cut(test, {"test": split.n_test or len(test)}, "The test file has")
    return rows


def _split_by_roles(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the rows of each set of one repeat, for samples that the user has assigned to sets."""
    train, trusted, test = (rng.permutation(samples.rows_with(role)) for role in Role)
    orders = {"train": train, "val": trusted}
    if not (perturbation.hold_out or perturbation.folds or len(trusted)):
        orders["val"] = train  # for a solver that is built, but takes no step
    wants_test_set = perturbation.hold_out or (split.n_test and len(trusted))
    holds_out = not len(test) and wants_test_set
    extra_sets = perturbation.swap + bool(perturbation.neighbours)  # the ghost and the spare set
    gap = 0
    if holds_out or extra_sets:
        orders[perturbation.name], gap = _order_by_document(samples, orders[perturbation.name], rng)
    if len(test):
        rows = _cut(test, {"test": split.n_test or len(test)}, "The test file has")
    elif not holds_out:
        rows = {"test": test}
    else:  # the gap compares test samples with the perturbed set, so they must be of its kind
        perturbed = orders[perturbation.name]
        test_size = split.n_test or max(1, round(HELD_OUT * len(perturbed)))
        rows = {"test": perturbed[:test_size]}
        orders[perturbation.name] = perturbed[test_size + gap :]
    for name, size in ("train", split.n_train), ("val", split.n_val):
        order = orders[name]
        kind = "trusted" if name == "val" else "training"
        subject = f"Apart from any test samples, the {kind} set has"
        sizes = {name: size or max(1, len(order))}
        if name == perturbation.name:
            left = len(order) - perturbation.neighbours - gap * extra_sets
            size = size or max(1, left // (1 + perturbation.swap))
            sizes = {
                name: size,
                "spare": perturbation.neighbours,
                "ghost": size if perturbation.swap else 0,
            }
        rows |= _cut(order, sizes, subject, gap)
    return rows


def _order_by_document(
    samples: Samples, order: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Reorder the rows so that those of each document are adjacent, with the documents shuffled.

    Also return the *gap*: the number of rows to skip between two sets, so that no document is in
    both. A set has the same size in all repeats, so it cannot simply take whole documents.
    """
    documents = np.asarray(samples.fields.get("document", ()))
    if documents.shape != (len(samples.targets),) or not len(order):
        return order, 0
    _, document_of, counts = np.unique(documents[order], return_inverse=True, return_counts=True)
    document_ranks = rng.permutation(len(counts))[document_of]
    return order[document_ranks.argsort(kind="stable")], int(counts.max()) - 1


def _cut(
    order: np.ndarray, sizes: dict[str, int], subject: str, gap: int = 0
) -> dict[str, np.ndarray]:
    """Cut `order` into consecutive sets of the given sizes, skipping `gap` rows between them.

    The ghost set is taken from the end, so that a smaller one is part of a larger one. If there are
    too few rows, raise InputError with a message that starts with `subject`.
    """
    skipped = gap * (sum(map(bool, sizes.values())) - 1)
    if (needed := sum(sizes.values()) + skipped) > len(order):
        reasons = {"ghost": "the twin (swap=true)", "spare": "stability.neighbours"}
        needs = [f"{n} for {reasons.get(name, f'data.n_{name}')}" for name, n in sizes.items() if n]
        if skipped:
            needs.append(f"{skipped} to keep the sets' documents or copies apart")
        raise InputError(
            f"{subject} {len(order)} samples, but the split needs {needed}: "
            f"{', '.join(needs)}. Lower these, or use more data."
        )
    rows, used = {}, 0
    for name, size in sizes.items():
        rows[name] = order[::-1][:size] if name == "ghost" else order[used : used + size]
        if size:
            used += size + gap
    return rows
