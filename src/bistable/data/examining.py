"""Looking for signs of mistakes, or *doubts*, in a `Dataset` or in `Samples` made in Python.

A file reader mends what it can. But these data come from the user's own code, and are never
changed. So a doubt that would affect the result stops the run, until the user mends the data or
allows it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bistable.core.errors import Caution, InputError
from bistable.data.doubts import NO_LABEL, check_allowed, few, placeholder, restating
from bistable.data.duplicates import can_be_equal, common_cases
from bistable.data.grouping import Column, Rows, clumped_share, named_like_an_id, repeating_id
from bistable.data.items import Items
from bistable.data.pool import pieces, row_keys
from bistable.data.samples import Role, Samples
from bistable.data.scaling import extreme, fit_inputs

_DOCUMENT = "an entry `document` (in Samples, a field)"
#: The doubts that can be overruled, each with its cure.
CURES = {
    "classes": "Check the labels. For a regression, give floats as targets.",
    "copies": f"Leave the copies out, or give them one value in {_DOCUMENT}.",
    "documents": "Give each sample one name as its document, and keep each document in one set.",
    "extremes": "Correct them, or leave those samples out.",
    "grouped": f"Say which samples belong together in {_DOCUMENT}.",
    "placeholders": "If it means no label, leave those samples out, as torch's Subset does.",
    "restated": "Remove it from the inputs.",
    "spellings": "Spell each class alike.",
    "strays": "Fill them in, or leave those samples out.",
    "whole_numbers": "If they are classes, return them as int.",
}
# PyTorch's losses skip the label -100.
_CODES = "-(1|9+|100)"
# The most rows, and values in all, from which the columns of the inputs are judged.
SAMPLED_ROWS, SAMPLED_VALUES = 2000, 2**18


class Finding(NamedTuple):
    """A doubt: its key in `CURES`, and what was seen. A `rare` one only gets a warning."""

    kind: str
    text: str
    rare: bool = False


def examined(samples: Samples, allow: str | Sequence[str] = ()) -> Samples:
    """Return the samples with a warning for each doubt that is rare or allowed. Refuse any other.

    `allow` adds to the samples' own. Built-in data, and those of a reader, pass as they are.
    """
    allowed = [*_names(samples.allow), *_names(allow)]
    check_allowed(allowed, CURES, "a Dataset or Samples")
    if samples.examined or samples.benchmark or samples.encoding:
        return samples
    name = samples.inputs.name if isinstance(samples.inputs, Items) else "Samples"
    warnings = []
    for kind, text, rare in _findings(samples):
        message = f"{name}: {text}. {CURES[kind]}"
        if not (rare or kind in allowed or "all" in allowed):
            raise InputError(
                f"{message} To go on as it is, add {kind} to data.allow, as in data.allow={kind} "
                f"(in Python, give the Dataset an attribute allow={kind!r}, or Samples that "
                "argument)."
            )
        warnings.append(Caution(message))
    return replace(samples, notes=[*samples.notes, *warnings], examined=True)


def _names(given: str | Sequence[str] | None) -> list[str]:
    """Return the names in an `allow` setting, which is one name, several or None."""
    return [str(name) for name in np.ravel(np.array(given or [], object))]


def _findings(samples: Samples) -> Iterator[Finding]:
    """Run every check that applies to the samples, and yield the findings."""
    if samples.classes:
        yield from _check_classes(samples)
    else:
        yield from _check_targets(samples)
    yield from _check_documents(samples)
    if samples.has_features:
        yield from _check_columns(samples)
    inputs = samples.inputs
    if isinstance(inputs, Items):
        if inputs.survey is None:  # Samples(dataset, targets) promises not to read every item
            return
        keys, finite, id_columns = inputs.survey
    else:
        keys, id_columns = row_keys(inputs), {}
        by_piece = (np.isfinite(piece).reshape(len(piece), -1) for piece in pieces(inputs))
        finite = np.concatenate([each.all(axis=1) for each in by_piece])
    if len(rows := np.flatnonzero(np.logical_not(finite))):
        yield Finding("strays", f"the inputs are missing or infinite in {_listed(rows, samples)}")
    id_columns = id_columns | {
        n: v for n, v in samples.fields.items() if named_like_an_id(n) and v.ndim == 1
    }
    if samples.has_features:  # windows of tokens are often equal
        yield from _check_copies(samples, pd.Series(keys))
    if "document" not in samples.fields:
        yield from _check_groups(samples, np.array(keys, object), id_columns)


def _check_classes(samples: Samples) -> Iterator[Finding]:
    """Yield findings for labels that mean "no label", are spelt twice, or are too few or many."""
    names = [str(samples.classes[int(number)]) for number in np.unique(samples.targets)]
    placeholders = [name for name in names if name.strip().casefold() in NO_LABEL]
    if code := placeholder(names, _CODES):
        placeholders.append(code)
    for name in placeholders:
        yield Finding("placeholders", f"the label {name!r} counts as a class")
    folded = pd.Series(names).str.casefold().str.split().str.join(" ")
    if alike := [repr(name) for name in pd.Series(names)[folded.duplicated(keep=False)]][:4]:
        yield Finding("spellings", f"the labels {', '.join(alike)} count as different classes")
    if len(names) == 1:
        yield Finding("classes", f"all samples are of one class, {names[0]!r}")
    if len(names) > max(20, len(samples.targets) / 2):
        text = f"{len(samples.targets):,} samples have {len(names):,} classes"
        yield Finding("classes", f"{text}, so the labels look like ids or measurements")


def _check_targets(samples: Samples) -> Iterator[Finding]:
    """Yield findings if the single target of a regression looks like a class, or has extremes."""
    targets = samples.targets
    if targets.dtype.kind == "f" and targets.size == len(targets):
        values = targets.ravel()
        distinct = np.unique(values)
        like_classes = len(distinct) <= 20 or np.abs(distinct).max() <= len(distinct)
        # Only a Dataset leaves the task to be inferred from the targets' type.
        if isinstance(samples.inputs, Items) and like_classes and not (distinct % 1).any():
            text = f"the targets are floats, which means a regression, but only {len(distinct)}"
            yield Finding("whole_numbers", f"{text} whole numbers occur")
        if len(rows := np.flatnonzero(extreme(values, fit_inputs(values)))):
            listed = _listed(rows, samples)
            text = f"the targets of {listed}, such as {values[rows[0]]:g}, dwarf the others"
            yield Finding("extremes", text)


def _check_documents(samples: Samples) -> Iterator[Finding]:
    """Yield a finding if `document` is not one value for each sample, or spans two sets."""
    if "document" not in samples.fields:
        return
    documents = np.asarray(samples.fields["document"])
    if documents.ndim > 1:
        text = f"each `document` has the shape {documents.shape[1:]}"
        yield Finding("documents", f"{text}, and only a single value keeps samples together")
    elif shared := pd.Series(_roles(samples)).groupby(documents).nunique().gt(1).sum():
        text = f"{shared:,} of the documents have samples in two sets"
        yield Finding("documents", f"{text}, which give each other away")


def _check_columns(samples: Samples) -> Iterator[Finding]:
    """Yield findings for a column that leaks the label or has extreme values.

    This applies to inputs shaped (samples, columns), and looks at a random subset of the rows.
    """
    if len(samples.inputs.shape) != 2:
        return
    count, width = samples.inputs.shape
    most = min(SAMPLED_ROWS, SAMPLED_VALUES // max(width, 1))
    if most < 30 or not width:
        return
    rows = np.sort(np.random.default_rng(0).permutation(count)[:most])
    values = np.asarray(samples.inputs[rows], np.float32)
    if samples.classes and (columns := restating(pd.DataFrame(values), samples.targets[rows])):
        yield Finding("restated", f"input {columns[0]} (from 0) restates the label")
    extremes = np.argwhere(extreme(values, fit_inputs(values)))
    if len(extremes):
        row, column = extremes[0]
        text = f"input {column} (from 0) is {values[row, column]:g} in sample {rows[row]}"
        yield Finding("extremes", f"{text}, which dwarfs its other values")


def _check_copies(samples: Samples, keys: pd.Series) -> Iterator[Finding]:
    """Yield a finding if samples repeat the inputs and target of one in another document."""
    if keys.is_unique or can_be_equal(samples.inputs, keys):
        return
    targets = pd.factorize(np.array(row_keys(samples.targets), object))[0]
    table = pd.DataFrame({"key": keys, "target": targets})
    documents = np.asarray(samples.fields.get("document", ()))
    table["document"] = documents if documents.shape == keys.shape else keys.index
    table = table[~common_cases(samples.inputs, keys, targets)].drop_duplicates()
    if len(rows := table.index[table.duplicated(["key", "target"])].to_numpy()):
        text = f"{_listed(rows, samples)} repeat others"
        roles = _roles(samples)
        involved = table.index[table.duplicated(["key", "target"], keep=False)]
        if samples.roles is not None and np.all(roles[involved] == Role.TRAIN):
            rare = few(len(rows), np.sum(roles == Role.TRAIN))
            yield Finding("copies", f"{text} of the training set, and so count twice", rare)
        else:
            text += ". Copies can fall into two sets, so scores look too good"
            yield Finding("copies", text)


def _check_groups(
    samples: Samples, keys: np.ndarray, id_columns: dict[str, np.ndarray]
) -> Iterator[Finding]:
    """Yield findings if samples seem to belong together, by a repeating id or by forming clumps."""
    classes = samples.targets.astype(int) if samples.classes else np.zeros(len(keys), int)
    rows = Rows(samples.inputs, keys, classes, _roles(samples))
    columns = [Column(name, np.asarray(values).astype(str)) for name, values in id_columns.items()]
    harm = "seem to belong together, so scores would look better and surer than they are"
    if repeating := repeating_id(columns, rows):
        name, count, distinct = repeating
        text = f"the entry {name!r} looks like an id, and has {distinct:,} values in {count:,}"
        yield Finding("grouped", f"{text} samples. Those that share one {harm}")
    elif samples.has_features:
        for role in Role.TRUSTED, Role.TEST:
            if fraction := clumped_share(rows, role):
                text = f"{fraction:.0%} of the {role.name.lower()} samples lie far closer to a few"
                yield Finding("grouped", f"{text} others than to any training sample, and {harm}")


def _roles(samples: Samples) -> np.ndarray:
    """Return each sample's role. Samples without roles all count as training samples."""
    if samples.roles is None:
        return np.full(len(samples.targets), Role.TRAIN)
    return np.asarray(samples.roles)


def _listed(rows: np.ndarray, samples: Samples) -> str:
    """Return words like "3 samples (7, 9, 12)", with the first few places."""
    ids = samples.inputs.ids if isinstance(samples.inputs, Items) else None
    names = [str(row) if ids is None else ids[row] for row in rows[:5]]
    places = ", ".join(names) + (", ..." if len(rows) > 5 else "")
    return f"sample {places}" if len(rows) == 1 else f"{len(rows):,} samples ({places})"
