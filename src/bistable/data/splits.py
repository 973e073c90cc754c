"""Splitting a source's samples into the sets of each repeat.

Beside `train`, `val` and `test` there is `ghost`, on which a twin trains, and `spare`, from which
neighbours take their fresh samples.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import generator
from bistable.core.settings import Split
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
        samples, by_repeat = _generate_sets(source, _sizes(split, perturbation), seed, repeats)
    else:
        split_once = _split_at_random if source.roles is None else _split_by_roles
        rngs = (generator(seed, repeat, "split") for repeat in range(repeats))
        samples, by_repeat = source, [split_once(source, split, perturbation, rng) for rng in rngs]

    if split.imbalance > 1:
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
    """Raise InputError if the split's noise or imbalance does not suit the data or the solver."""
    by_class = split.imbalance > 1 or (split.noise > 0 and split.noise_kind != "uniform")
    if by_class and not source.classes:
        raise InputError(
            "These data have no classes. Set data.noise_kind=uniform and data.imbalance=1."
        )
    if split.pairs is not None and split.noise_kind != "pairs":
        raise InputError("data.pairs has no effect unless you add data.noise_kind=pairs.")
    if iid and split.imbalance > 1:
        raise InputError(
            "A single-level gap needs training and test samples from one distribution. "
            "Set data.imbalance=1, or choose a bilevel solver."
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
    population: Population, sizes: dict[str, int], seed: int, repeats: int
) -> tuple[Samples, list[dict[str, np.ndarray]]]:
    """Generate every set of every repeat. Return them as one pool, and each repeat's rows in it."""
    generated, by_repeat, used = [], [], 0
    for repeat in range(repeats):
        rows = {}
        for name, size in sizes.items():
            generate = population.draw
            if name == "train" and population.draw_training:
                generate = population.draw_training
            generated.append(generate(size, generator(seed, repeat, f"draw {name}")))
            rows[name], used = np.arange(used, used + size), used + size
        by_repeat.append(rows)
    inputs, targets = (np.concatenate(parts) for parts in zip(*generated, strict=True))
    return Samples(inputs, targets, population.classes, notes=population.notes), by_repeat


def _split_at_random(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the rows of each set of one repeat, for samples without roles."""
    default_size = max(1, len(samples.targets) // ONE_IN)
    order, gap = _order_by_document(samples, rng.permutation(len(samples.targets)), rng)
    others = perturbation.sizes(0, split.n_val or default_size, split.n_test or default_size)
    # One gap comes before each set but the first: test, val, and any ghost and spare set.
    gaps = gap * (2 + perturbation.swap + bool(perturbation.neighbours))
    left = len(order) - gaps - sum(others.values())
    if perturbation.swap and perturbation.name == "train":
        left //= 2  # the ghost set is as large as the training set
    sizes = perturbation.sizes(split.n_train or max(1, left), others["val"], others["test"])
    names = ("train", "test", "val", "spare", "ghost")
    return _cut(order, {name: sizes[name] for name in names}, "The data set has", gap)


def _split_by_roles(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the rows of each set of one repeat, for samples that the user has assigned to sets."""
    train, trusted, test = (rng.permutation(np.flatnonzero(samples.roles == role)) for role in Role)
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
