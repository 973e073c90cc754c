"""Deal a source's samples into the sets of each repeat.

Beside `train`, `val` and `test` there is `ghost`, on which a twin trains, and `spare`, from
which neighbours take their fresh samples.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import generator
from bistable.core.settings import Split
from bistable.data.noise import corrupt, displace, thin
from bistable.data.samples import Population, Role, Samples, Source

# The part of a user's samples that stands in for a missing test set.
HELD_OUT = 0.25
# Without roles or a size, the validation set and the test set each take one sample in so many.
ONE_IN = 10


@dataclass(frozen=True)
class Labelled:
    """One set of every repeat: rows of the pool and their targets as given, (repeats, size)."""

    rows: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True)
class Perturbation:
    """Which set twins and neighbours change, and how many of them need samples."""

    name: str
    swap: bool
    neighbours: int
    hold_out: bool = True
    folds: int = 0

    def sizes(self, train: int, val: int, test: int) -> dict[str, int]:
        sizes = {"train": train, "val": val, "test": test}
        return sizes | {"ghost": sizes[self.name] * self.swap, "spare": self.neighbours}


def deal(
    source: Source, split: Split, perturbation: Perturbation, seed: int, repeats: int
) -> tuple[Samples, dict[str, Labelled]]:
    """The pool that all repeats share, and each set's place in it."""
    iid = perturbation.name == "train"
    _check(source, split, iid)
    if isinstance(source, Population):
        samples, dealt = _draw_fresh(source, _sizes(split, perturbation), seed, repeats)
    else:
        draw = _shuffle if source.roles is None else _follow_roles
        rngs = (generator(seed, repeat, "split") for repeat in range(repeats))
        samples, dealt = source, [draw(source, split, perturbation, rng) for rng in rngs]

    if split.imbalance > 1:
        for repeat, rows in enumerate(dealt):
            labels, rng = samples.targets[rows["train"]], generator(seed, repeat, "imbalance")
            rows["train"] = rows["train"][thin(labels, len(samples.classes), split.imbalance, rng)]

    sets, plant = {}, _planter(source, split, seed, iid) if split.noise else None
    for name in dealt[0]:
        targets = [samples.targets[rows[name]] for rows in dealt]
        if plant and (name == "train" or (iid and name != "val")):
            targets = [plant(t, generator(seed, r, f"noise {name}")) for r, t in enumerate(targets)]
        sets[name] = Labelled(np.stack([rows[name] for rows in dealt]), np.stack(targets))
    return samples, sets


def _planter(
    source: Source, split: Split, seed: int, iid: bool
) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """What makes some of a set's targets wrong."""
    if source.classes:
        return lambda labels, rng: corrupt(labels, source.classes, split, rng, iid)
    rng = generator(seed, 0, "spread")
    known = source.targets if isinstance(source, Samples) else source.draw(1000, rng)[1]
    if known.dtype.kind != "f" or not known.std(axis=0).any():
        raise InputError(
            "These data have neither classes nor float targets that vary. Set data.noise=0."
        )
    spread = np.asarray(known.std(axis=0))
    return lambda targets, rng: displace(targets, spread, split, rng, iid)


def _check(source: Source, split: Split, iid: bool) -> None:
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
    if split.n_train is None or split.n_val is None or split.n_test is None:
        raise InputError(
            "This source draws as many fresh samples as it is asked for. "
            "Give numbers for data.n_train, data.n_val and data.n_test."
        )
    return perturbation.sizes(split.n_train, split.n_val, split.n_test)


def _draw_fresh(
    population: Population, sizes: dict[str, int], seed: int, repeats: int
) -> tuple[Samples, list[dict[str, np.ndarray]]]:
    drawn, dealt, used = [], [], 0
    for repeat in range(repeats):
        rows = {}
        for name, size in sizes.items():
            draw = (name == "train" and population.draw_training) or population.draw
            drawn.append(draw(size, generator(seed, repeat, f"draw {name}")))
            rows[name], used = np.arange(used, used + size), used + size
        dealt.append(rows)
    inputs, targets = (np.concatenate(parts) for parts in zip(*drawn, strict=True))
    return Samples(inputs, targets, population.classes, notes=population.notes), dealt


def _shuffle(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    share = max(1, len(samples.targets) // ONE_IN)
    order, gap = _by_document(samples, rng.permutation(len(samples.targets)), rng)
    others = perturbation.sizes(0, split.n_val or share, split.n_test or share)
    gaps = gap * (2 + perturbation.swap + bool(perturbation.neighbours))
    left = (len(order) - gaps - sum(others.values())) // (
        1 + (perturbation.swap and perturbation.name == "train")
    )
    sizes = perturbation.sizes(split.n_train or max(1, left), others["val"], others["test"])
    names = ("train", "test", "val", "spare", "ghost")
    return _cut(order, {name: sizes[name] for name in names}, "The data set has", gap)


def _follow_roles(
    samples: Samples, split: Split, perturbation: Perturbation, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    train, trusted, test = (rng.permutation(np.flatnonzero(samples.roles == role)) for role in Role)
    orders = {"train": train, "val": trusted}
    if not (perturbation.hold_out or perturbation.folds or len(trusted)):
        orders["val"] = train  # for a solver that is built, but takes no step
    holds_out = not len(test) and (perturbation.hold_out or (split.n_test and len(trusted)))
    gap, extras = 0, perturbation.swap + bool(perturbation.neighbours)
    if holds_out or extras:
        orders[perturbation.name], gap = _by_document(samples, orders[perturbation.name], rng)
    if len(test):
        rows = _cut(test, {"test": split.n_test or len(test)}, "The test file has")
    elif not holds_out:
        rows = {"test": test}
    else:  # the gap compares test samples with the perturbed set, so they must be of its kind
        like = orders[perturbation.name]
        held = split.n_test or max(1, round(HELD_OUT * len(like)))
        rows, orders[perturbation.name] = {"test": like[:held]}, like[held + gap :]
    for name, size in ("train", split.n_train), ("val", split.n_val):
        order, kind = orders[name], "trusted" if name == "val" else "training"
        owner = f"Apart from any test samples, the {kind} set has"
        sizes = {name: size or max(1, len(order))}
        if name == perturbation.name:
            left = len(order) - perturbation.neighbours - gap * extras
            size = size or max(1, left // (1 + perturbation.swap))
            sizes = {
                name: size,
                "spare": perturbation.neighbours,
                "ghost": size * perturbation.swap,
            }
        rows |= _cut(order, sizes, owner, gap)
    return rows


def _by_document(
    samples: Samples, order: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """With each document's rows side by side, and the gap that keeps two sets' documents apart.

    All repeats' sets have one size, so they cannot simply take whole documents.
    """
    documents = np.asarray(samples.fields.get("document", ()))
    if documents.shape != (len(samples.targets),) or not len(order):
        return order, 0
    _, own, counts = np.unique(documents[order], return_inverse=True, return_counts=True)
    return order[rng.permutation(len(counts))[own].argsort(kind="stable")], int(counts.max()) - 1


def _cut(
    order: np.ndarray, sizes: dict[str, int], owner: str, gap: int = 0
) -> dict[str, np.ndarray]:
    """Consecutive pieces of `order`; the ghost set from its end, so that sets of two sizes nest."""
    between = gap * (sum(map(bool, sizes.values())) - 1)
    if (needed := sum(sizes.values()) + between) > len(order):
        reasons = {"ghost": "the twin (swap=true)", "spare": "stability.neighbours"}
        needs = [f"{n} for {reasons.get(name, f'data.n_{name}')}" for name, n in sizes.items() if n]
        needs += [f"{between} to keep the sets' documents or copies apart"] * bool(between)
        raise InputError(
            f"{owner} {len(order)} samples, but the split needs {needed}: "
            f"{', '.join(needs)}. Lower these, or use more data."
        )
    rows, used = {}, 0
    for name, size in sizes.items():
        rows[name] = order[::-1][:size] if name == "ghost" else order[used : used + size]
        used += size and size + gap
    return rows
