"""A user's `Dataset`s, one for all samples or one for each set, as `Samples`."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from bistable.core.errors import Caution, InputError
from bistable.core.randomness import generator
from bistable.data.entries import Entries
from bistable.data.items import Items
from bistable.data.loaders import LOADER_NOTE, dataset_of
from bistable.data.samples import Role, Samples

ROLES = {"train": Role.TRAIN, "val": Role.TRUSTED, "test": Role.TEST}
# Given a test set and no validation set, one training sample in so many is validated on instead.
VALIDATE_ONE_IN = 5
# The attributes in which torchvision's datasets, and many others, keep their transforms.
TRANSFORMS = ("transform", "transforms")


@dataclass(frozen=True, eq=False)
class Sets:
    """A map-style `Dataset` or a `DataLoader` for each set, with its own transforms and labels.

    Args:
        train: The training samples. If they are all that is given, each repeat splits them at
            random, as it does a single `Dataset`.
        val: The validation samples, whose labels are trusted. If there is only a test set, a fixed
            fifth of the training samples takes their place.
        test: The test samples. Without them, a quarter of `val` is held out, unless there are
            folds.
        plain: The samples of `train` in the same order, without random transforms. They are used
            wherever one of these samples is scored or validated on.
        allow: The names of the checks of the data to overrule, as in `Samples`.
    """

    train: Any
    val: Any = None
    test: Any = None
    plain: Any = None
    allow: str | Sequence[str] = ()


def from_dataset(dataset: Any, workers: int) -> Samples:
    """Read all items of a single dataset, and return them as samples without roles."""
    items = Items(dataset, workers=workers)
    samples = _with_targets(items, items.fixed(), getattr(dataset, "classes", ()))
    return replace(samples, allow=allowed_by(dataset))


def from_sets(sets: Sets, workers: int) -> Samples:
    """Read all items of the sets, and return them as one pool of samples with roles."""
    given = {name: getattr(sets, name) for name in (*ROLES, "plain")}
    given = {name: each for name, each in given.items() if each is not None or name == "train"}
    parts = {name: dataset_of(each, name) for name, each in given.items()}
    has_loaders = any(parts[name] is not each for name, each in given.items())
    notes = [LOADER_NOTE] if has_loaders else []
    plain = parts.pop("plain", None)
    train, *others = parts.values()
    if plain is not None and len(plain) != len(train):
        raise InputError(
            f"The plain set has {len(plain)} samples, and the training set {len(train)}. Give the "
            "same samples in the same order."
        )
    if plain is None and others and (plain := _with_transform_of(others[0], train)):
        lender = "validation" if "val" in parts else "test"
        notes.append(f"Training samples are scored with the transform of the {lender} set.")

    ids = [f"{name}[{row}]" for name, part in parts.items() for row in range(len(part))]
    items = Items(
        ConcatDataset([train, *others]),
        plain=None if plain is None else ConcatDataset([plain, *others]),
        workers=workers,
        name="Your data",
        ids=ids,
    )
    roles = np.repeat([ROLES[name] for name in parts], [len(part) for part in parts.values()])
    fields = items.fixed(roles)
    samples = _with_targets(items, fields, _class_names(parts))
    allow = [
        name for each in (sets, *parts.values()) for name in allowed_by(_without_subsets(each))
    ]
    samples = replace(samples, notes=[*notes, *samples.notes], allow=allow)
    if not others:
        return samples
    notes = []
    if "val" not in parts:
        held_out = _validation_rows(fields.get("document", np.arange(len(roles)))[: len(train)])
        roles[held_out] = Role.TRUSTED
        notes.append(
            f"There is no validation set, so {len(held_out)} of the training samples are validated "
            "on instead, and their labels are trusted."
        )
    notes += _unseen_classes(samples, roles)
    return replace(samples, roles=roles, ids=ids, notes=[*samples.notes, *notes])


def allowed_by(given: Any) -> list[str]:
    """Return the doubts that an object overrules by its attribute `allow`."""
    allow = getattr(given, "allow", ())
    if isinstance(allow, str):
        return [allow] if allow else []
    return list(allow) if isinstance(allow, Sequence) else []


def _with_targets(items: Items, fixed: Entries, names: Sequence[Any]) -> Samples:
    """Wrap the items as `Samples`, and infer the task from their targets.

    A single whole number or text is a class. Floats are the targets of a regression.

    Args:
        items: The inputs.
        fixed: The result of `items.fixed()`.
        names: The names of the classes, which are used if the targets number exactly these.
    """
    fields = dict(fixed)
    targets = fields.pop("targets", np.empty((len(items), 0), np.int64))
    samples = Samples(items, targets, fields=fields, aliases=items.aliases)
    if targets.dtype.kind == "f":
        note = f"{items.name} has floats as targets, so this is a regression."
        return replace(samples, notes=[note])
    if targets.size != len(targets) and targets.dtype.kind in "biu":
        return samples
    if targets.size != len(targets) or targets.dtype.kind not in "biuU":
        raise InputError(
            f"{items.name} has the target {targets[:1].tolist()[0]!r}. A target must be one class, "
            "as a number or a text, or else numbers."
        )
    values, numbers = np.unique(targets.ravel(), return_inverse=True)
    classes = list(map(str, names if np.array_equal(values, np.arange(len(names))) else values))
    note = f"{items.name} has {len(values)} classes. For a regression, its targets must be floats."
    return replace(samples, targets=numbers, classes=classes, notes=[note])


def _without_subsets(dataset: Any) -> Any:
    """Return the dataset from which any `Subset`s were taken."""
    return _without_subsets(dataset.dataset) if isinstance(dataset, Subset) else dataset


def _class_names(parts: dict[str, Any]) -> list[str]:
    """Return the names in the datasets' attribute `classes`. Refuse sets that number them apart.

    An `ImageFolder` does that if one of its classes has no folder.
    """
    names: list[str] = []
    for name, part in parts.items():
        classes = getattr(_without_subsets(part), "classes", ())
        own = list(map(str, classes)) if isinstance(classes, Sequence | np.ndarray) else []
        for number, (earlier, here) in enumerate(zip(names, own, strict=False)):
            if earlier != here and (here in names or earlier in own):
                raise InputError(
                    f"The label {number} means {here!r} in the {name} set, and {earlier!r} in the "
                    "training set. Number the classes alike, and give the Datasets the same "
                    "attribute `classes`."
                )
        names += own[len(names) :]
    return names


def _with_transform_of(other: Any, train: Any) -> Any:
    """Return the training set with the transform of another set, in place of its random one.

    Return None unless both are of one class that keeps its transform in an attribute, and the
    exchange gives items of the same shape that are no longer random.
    """
    source, target = _without_subsets(other), _without_subsets(train)
    transforms = {name: getattr(source, name) for name in TRANSFORMS if hasattr(source, name)}
    if source is target or type(source) is not type(target) or not transforms:
        return None

    def exchanged(dataset: Any) -> Any:
        result = copy(dataset)
        is_subset = isinstance(dataset, Subset)
        vars(result).update({"dataset": exchanged(dataset.dataset)} if is_subset else transforms)
        return result

    rows, before = np.arange(len(train)), Items(train)
    if before.are_random(rows):
        with suppress(Exception):  # the other transform need not suit these samples
            after = Items(exchanged(train))
            is_alike = (after.shape, after.dtype) == (before.shape, before.dtype)
            if is_alike and not after.are_random(rows):
                return after.dataset
    return None


def _validation_rows(documents: np.ndarray) -> np.ndarray:
    """Return the rows of a random fifth of the documents, the same under every seed."""
    _, document_of = np.unique(documents, axis=0, return_inverse=True)
    ranks = generator(0, 0, "validation").permutation(document_of.max() + 1)
    return np.flatnonzero(ranks[document_of.ravel()] < max(1, len(ranks) // VALIDATE_ONE_IN))


def _unseen_classes(samples: Samples, roles: np.ndarray) -> list[str]:
    """Return a warning if the other sets have classes that the training set lacks."""
    if not samples.classes:
        return []
    unseen = np.setdiff1d(samples.targets, samples.targets[roles == Role.TRAIN])
    if not len(unseen):
        return []
    names = ", ".join(repr(samples.classes[number]) for number in unseen[:5])
    return [Caution(f"No training sample has the label {names}. Check that the sets label alike.")]
