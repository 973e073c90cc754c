"""Converting what a user gives as data to `Samples`, and checking its shapes and types."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse
from torch.utils.data import DataLoader

from bistable.core.errors import InputError
from bistable.data.entries import FIXED, RESERVED, by_role
from bistable.data.examining import examined
from bistable.data.items import Items
from bistable.data.loaders import is_datamodule, is_dataset, loaders_of
from bistable.data.samples import Population, Role, Samples, Source
from bistable.data.scoring import with_random_rows
from bistable.data.sets import Sets, allowed_by, from_dataset, from_sets


def as_source(
    given: Any, allow: str | Sequence[str] = (), earlier_rules: bool = False, workers: int = 0
) -> Source:
    """Return what a user gives as data as a checked source, or raise InputError.

    Args:
        given: `Samples`, a `Population`, a map-style `Dataset`, `Sets` or a `LightningDataModule`.
        allow: The doubts to overrule, besides those that the data name in their own `allow`.
        earlier_rules: Treat the data as earlier releases did, to continue one of their runs. No
            doubts are raised, random samples are scored, and cleaning takes no notice of the
            documents.
        workers: The number of processes that are to decode the items of a `Dataset`.
    """
    source = given if isinstance(given, Population) else checked(_as_samples(given, workers))
    items = items_of(source)
    if workers:
        if items is None:
            raise InputError(
                "data.workers would have no effect, since these data are not a Dataset. Remove it."
            )
        items.cache.workers = workers
    if isinstance(source, Population):
        return source
    with ExitStack() as stack:
        if items is not None and items.random is None:
            stack.enter_context(items.cache.opened())
            source, items.earlier_rules = with_random_rows(source), earlier_rules
        if earlier_rules and not source.examined:
            return replace(source, examined=True, copies_only=True)
        return examined(source, allow)


def items_of(source: Source) -> Items | None:
    """Return the items that a source's inputs are read from, or None if it has no `Dataset`."""
    samples = source.made_of if isinstance(source, Population) else source
    return samples.inputs if samples and isinstance(samples.inputs, Items) else None


def _as_samples(given: Any, workers: int) -> Samples:
    if isinstance(given, Samples):
        return given
    if is_datamodule(given):
        given = Sets(**loaders_of(given), allow=allowed_by(given))
    if isinstance(given, Sets):
        return from_sets(given, workers)
    if isinstance(given, DataLoader):
        raise InputError(
            "bistable draws its own batches. Give it the loader's .dataset instead, or a loader "
            "for each set, as bistable.Sets(train, val, test)."
        )
    if not is_dataset(given):
        raise InputError(
            f"The data are a {type(given).__name__}. Give bistable.Samples(inputs, targets, "
            "classes), a Dataset with __len__ and __getitem__, bistable.Sets(train, val, test) or "
            "a LightningDataModule."
        )
    return from_dataset(given, workers)


def _with_fields(samples: Samples) -> Samples:
    """Return the samples with one array of inputs, and all other entries as checked fields.

    Groups and documents that are given as text are numbered.
    """
    if isinstance(samples.inputs, Mapping):
        given, aliases = by_role(samples.inputs)
        inputs, targets = given.pop("inputs", []), given.pop("targets", samples.targets)
        fields = {**given, **samples.fields}
        samples = replace(samples, inputs=inputs, targets=targets, fields=fields, aliases=aliases)
    inputs, groups, fields = _inputs(samples.inputs), samples.groups, {}
    for name, given in samples.fields.items():
        array = given if _is_array(given) else _array(given)
        if name in FIXED and array.dtype.kind in "UO":
            names, array = np.unique(array.astype(str), return_inverse=True)
            groups = names.tolist() if name == "group" else groups
        if name in RESERVED or array.shape[:1] != (len(inputs),) or array.dtype.kind not in "biuf":
            raise InputError(
                f"The field {name!r} has the shape {array.shape} and the type {array.dtype}. Give "
                f"numbers for each of the {len(inputs)} samples, not named {' or '.join(RESERVED)}."
            )
        fields[name] = array
    if "group" in fields:
        fields["group"], groups = _number_groups(np.asarray(fields["group"]), groups, samples.roles)
    input_aliases = samples.aliases or getattr(inputs, "aliases", {})
    return replace(samples, inputs=inputs, fields=fields, groups=groups, aliases=input_aliases)


def _number_groups(given: np.ndarray, names: Any, roles: Any) -> tuple[np.ndarray, list[str]]:
    """Number the groups that have training samples from 0, and give any other group −1.

    Return each sample's number, and the groups' names. Without `names`, a group is named by its
    value.
    """
    values = np.unique(given if roles is None else given[np.asarray(roles) == Role.TRAIN])
    if given.size != len(given) or (len(names) and not np.isin(values, range(len(names))).all()):
        raise InputError(
            "Each sample has one group: a text, or a number, which counts from 0 among any "
            f"`groups`. These have the shape {given.shape}, and values up to {given.max()}."
        )
    group_names = [str(names[int(value)] if len(names) else value) for value in values]
    return pd.Index(values).get_indexer(given.ravel()), group_names


def checked(samples: Samples) -> Samples:
    """Return the samples with arrays of matching shapes and valid types, or raise InputError."""
    samples = _with_fields(samples)
    inputs, targets = samples.inputs, _array(samples.targets)
    if targets.shape == (0, 0):
        targets = np.empty((len(inputs), 0), np.int64)
    if not isinstance(samples.classes, range) and np.ndim(samples.classes) != 1:
        raise InputError("The classes of Samples are a list of names, as in ['cat', 'dog'].")
    classes = samples.classes if isinstance(samples.classes, list) else tuple(samples.classes)
    if targets.ndim == 0 or len(targets) != len(inputs):
        raise InputError(
            f"Samples has {len(inputs)} inputs, and targets of shape {targets.shape}. "
            "Give one target for each input."
        )
    if targets.dtype.kind not in "biuf":
        raise InputError(
            f"The targets of Samples must be numbers, and the first is {str(targets.flat[0])!r}. "
            "Number the classes: classes, targets = numpy.unique(labels, return_inverse=True)."
        )
    if not np.isfinite(targets).all():
        raise InputError("Some targets are missing or infinite. Leave those samples out.")
    if classes and targets.ndim > 1:
        raise InputError(
            f"With classes, each sample has one class number, and the targets have the shape "
            f"{targets.shape}. Use targets.ravel(), or targets.argmax(1) if they are one-hot."
        )
    if classes and len(invalid := targets[~np.isin(targets, np.arange(len(classes)))]):
        raise InputError(
            f"The targets of {len(classes)} classes are the numbers 0 to {len(classes) - 1}, and "
            f"one is {invalid[0]}. Number them so, or leave out the classes for a regression."
        )
    return replace(samples, targets=targets, classes=classes)


def _is_array(given: Any) -> bool:
    """Return whether `given` acts like a NumPy array, and so can stay where it is, even on disk."""
    return isinstance(getattr(given, "dtype", None), np.dtype) and not hasattr(given, "iloc")


def _inputs(given: Any) -> Any:
    """Return the inputs as an array of numbers, or as `Items` if they are a dataset."""
    if issparse(given):
        raise InputError("The inputs are a sparse matrix. Make them dense, with .toarray().")
    if not _is_array(given):
        given = Items(given) if is_dataset(given) and type(given) is not list else _array(given)
    if given.dtype.kind not in "biuf" or len(given.shape) == 0:
        raise InputError(
            f"The inputs of Samples must be an array of numbers, and are of type {given.dtype}. "
            "Encode them, or read a table with data=table."
        )
    return given


def _array(given: Any) -> np.ndarray:
    try:
        return np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given)
    except ValueError:
        raise InputError("The samples differ in shape. Resize or pad them all alike.") from None
