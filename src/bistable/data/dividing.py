"""Dividing a fixed pool of samples among the sets of each repeat."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import generator
from bistable.core.settings import Split
from bistable.data.balanced import Remaining, balanced_labels, validation_labels
from bistable.data.classes import class_counts
from bistable.data.long_tail import DEVIATIONS, has_long_tail, long_tail, sure_counts
from bistable.data.perturbation import Perturbation
from bistable.data.samples import Role, Samples

# The fraction of a set that is held out for testing, if the user's files have no test set.
HELD_OUT = 0.25
# Without roles or a size, the validation set and the test set each take one sample in so many.
ONE_IN = 10
# The number of trial splits in `_counts_in_trials`.
TRIALS = 32

#: The pool's rows in each set of one repeat, by the name of the set.
Rows = dict[str, np.ndarray]


def divide(
    samples: Samples, split: Split, perturbation: Perturbation, seed: int, repeats: int
) -> list[Rows]:
    """Return the rows of each set, for each repeat."""
    if not (split.balanced or has_long_tail(split)):
        rngs = (generator(seed, repeat, "split") for repeat in range(repeats))
        return [_split_ignoring_classes(samples, split, perturbation, rng) for rng in rngs]

    # The other sets come first, and the training set is chosen from all rows that they leave.
    by_repeat, in_trials = [], _counts_in_trials(samples, split, perturbation)
    for repeat in range(repeats):
        rows, counts = _other_sets_first(samples, split, perturbation, seed, repeat)
        if in_trials is not None:
            counts = in_trials
        if has_long_tail(split):
            rng = generator(seed, repeat, "imbalance")
            rows["train"] = long_tail(samples, rows["train"], counts, split, rng)
        else:
            size = split.n_train or max(1, int(counts.sum()))
            rows |= _cut(rows["train"], {"train": size}, "The balanced sets leave")
        by_repeat.append(rows)
    return by_repeat


def _split_ignoring_classes(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> Rows:
    if samples.validates_on_training_rows:
        return _split_at_random(samples, split, perturbation, rng)
    return _split_by_roles(samples, split, perturbation, rng)


def _other_sets_first(
    samples: Samples, split: Split, perturbation: Perturbation, seed: int, repeat: int
) -> tuple[Rows, np.ndarray]:
    """Return the rows of one repeat's sets, with all that the others leave as "train".

    Also return how many of each class are left to train on in every repeat.
    """
    if split.balanced:
        return _split_balanced(samples, split, perturbation, seed, repeat)
    rng = generator(seed, repeat, "split")
    rows = _split_ignoring_classes(samples, replace(split, n_train=None), perturbation, rng)
    labels = samples.targets[samples.rows_with(Role.TRAIN)]
    return rows, sure_counts(labels, len(samples.classes), len(rows["train"]))


def _counts_in_trials(
    samples: Samples, split: Split, perturbation: Perturbation
) -> np.ndarray | None:
    """Return how many of each class the other sets are sure to leave, if they take whole documents.

    No formula gives that, so it is measured on trial splits, which are the same under every seed.
    Return None if it does not decide the size of the training set.
    """
    if split.n_train or samples.documents is None or not samples.validates_on_training_rows:
        return None
    counts = []
    for trial in range(TRIALS):
        with suppress(InputError):  # a repeat that fails in this way raises it itself
            left = _other_sets_first(samples, split, perturbation, 0, trial)[0]["train"]
            counts.append(class_counts(samples.targets[left], len(samples.classes)))
    if not counts:
        return None
    least = np.mean(counts, axis=0) - DEVIATIONS * np.std(counts, axis=0)
    return np.asarray(least.clip(0), int)


def _split_balanced(
    samples: Samples, split: Split, perturbation: Perturbation, seed: int, repeat: int
) -> tuple[Rows, np.ndarray]:
    """Return the result of `_other_sets_first` for balanced validation and test sets."""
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
    labels = validation_labels(size, classes, perturbation, seed, repeat)
    for name in ("val", "ghost"):
        rows[name] = trusted.take(labels[name], size // classes)
    rows["spare"] = trusted.take(labels["spare"], min(neighbours, size // classes))
    return {"train": train.rest()} | rows, train.counts


def _split_at_random(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> Rows:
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
) -> Rows:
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
    documents = samples.documents
    if documents is None or not len(order):
        return order, 0
    _, document_of, counts = np.unique(documents[order], return_inverse=True, return_counts=True)
    document_ranks = rng.permutation(len(counts))[document_of]
    return order[document_ranks.argsort(kind="stable")], int(counts.max()) - 1


def _cut(order: np.ndarray, sizes: dict[str, int], subject: str, gap: int = 0) -> Rows:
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
