"""From what a user gives as data to a source whose inputs and targets fit each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse
from torch.utils.data import DataLoader, IterableDataset

from bistable.core.errors import Caution, InputError
from bistable.data.entries import FIXED, RESERVED, by_role
from bistable.data.examining import examined
from bistable.data.items import Items
from bistable.data.samples import Population, Role, Samples, Source


def as_source(given: Any, allow: str | Sequence[str] = (), earlier_rules: bool = False) -> Source:
    """Return what a user gives as data as a checked source, or refuse it.

    Args:
        allow: The doubts to overrule, besides those that the data name in their own `allow`.
        earlier_rules: For a run of formats 1 to 3, whose release had no doubts about such data,
            and whose cleaning took no notice of their documents.
    """
    if isinstance(given, Population):
        return given
    samples = checked(_as_samples(given))
    if earlier_rules and not samples.examined:
        return replace(samples, examined=True, copies_only=True)
    return examined(samples, allow)


def _as_samples(given: Any) -> Samples:
    if isinstance(given, Samples):
        return given
    if isinstance(given, DataLoader):
        raise InputError("bistable draws its own batches. Give it the loader's .dataset instead.")
    if not _is_dataset(given):
        raise InputError(
            f"The data are a {type(given).__name__}. Give bistable.Samples(inputs, targets, "
            "classes), or a Dataset with __len__ and __getitem__."
        )
    allow = getattr(given, "allow", ())
    return replace(_from_dataset(given), allow=allow if isinstance(allow, str | Sequence) else ())


def _is_dataset(given: Any) -> bool:
    others = IterableDataset, str, dict, tuple
    indexed = hasattr(given, "__len__") and hasattr(given, "__getitem__")
    return indexed and not isinstance(given, others) and not hasattr(given, "__array__")


def _from_dataset(dataset: Any) -> Samples:
    """One whole number or text is a class, and floats are targets of a regression."""
    items = Items(dataset)
    fields = items.fixed()
    targets = fields.pop("targets", np.empty((len(items), 0), np.int64))
    samples = Samples(items, targets, fields=fields, aliases=items.aliases)
    if targets.dtype.kind == "f":
        note = f"The targets of {items.name} are floats, so this is a regression."
        doubt = Caution(f"{note} All are whole numbers: if they are classes, return them as int.")
        return replace(samples, notes=[note if (targets % 1).any() else doubt])
    if targets.size != len(targets) and targets.dtype.kind in "biu":
        return samples
    if targets.size != len(targets) or targets.dtype.kind not in "biuU":
        raise InputError(
            f"A target of {items.name} must be one class, as a number or a text, or else numbers. "
            f"The first is {targets[:1].tolist()[0]!r}."
        )
    values, numbers = np.unique(targets.ravel(), return_inverse=True)
    names = getattr(dataset, "classes", ())
    classes = list(map(str, names if np.array_equal(values, np.arange(len(names))) else values))
    note = f"{items.name} has {len(values)} classes. For a regression, its targets must be floats."
    return replace(samples, targets=numbers, classes=classes, notes=[note])


def _with_fields(samples: Samples) -> Samples:
    """The inputs as one array, and the others as fields. Groups and documents get numbers."""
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
        fields["group"], groups = _numbered(np.asarray(fields["group"]), groups, samples.roles)
    called = samples.aliases or getattr(inputs, "aliases", {})
    return replace(samples, inputs=inputs, fields=fields, groups=groups, aliases=called)


def _numbered(given: np.ndarray, names: Any, roles: Any) -> tuple[np.ndarray, list[str]]:
    """The groups that have training samples, from 0. Without names, each goes by its value."""
    values = np.unique(given if roles is None else given[np.asarray(roles) == Role.TRAIN])
    if given.size != len(given) or (len(names) and not np.isin(values, range(len(names))).all()):
        raise InputError(
            "Each sample has one group: a text, or a number, which counts from 0 among any "
            f"`groups`. These have the shape {given.shape}, and values up to {given.max()}."
        )
    called = [str(names[int(value)] if len(names) else value) for value in values]
    return pd.Index(values).get_indexer(given.ravel()), called


def checked(samples: Samples) -> Samples:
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
    if classes and len(odd := targets[~np.isin(targets, np.arange(len(classes)))]):
        raise InputError(
            f"The targets of {len(classes)} classes are the numbers 0 to {len(classes) - 1}, and "
            f"one is {odd[0]}. Number them so, or leave out the classes for a regression."
        )
    return replace(samples, targets=targets, classes=classes)


def _is_array(given: Any) -> bool:
    """What has a shape and a NumPy type already stays as it is, and so on disk if it is there."""
    return isinstance(getattr(given, "dtype", None), np.dtype) and not hasattr(given, "iloc")


def _inputs(given: Any) -> Any:
    if issparse(given):
        raise InputError("The inputs are a sparse matrix. Make them dense, with .toarray().")
    if not _is_array(given):
        given = Items(given) if _is_dataset(given) and type(given) is not list else _array(given)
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
