"""The doubts about a `Dataset`, or about `Samples` that were made in Python.

A reader mends what it can in a user's files. These data are the user's own code, and stay as they
are. So what would change the result stops the run, until it is mended there or allowed.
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
}
# PyTorch's losses skip the label -100.
_CODES = "-(1|9+|100)"
# The most rows, and values in all, from which the columns of the inputs are judged.
SAMPLED_ROWS, SAMPLED_VALUES = 2000, 2**18


class Finding(NamedTuple):
    """What gives rise to a doubt. If it is `rare`, it gets a warning and does not stop the run."""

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
        said = f"{name}: {text}. {CURES[kind]}"
        if not (rare or kind in allowed or "all" in allowed):
            raise InputError(
                f"{said} To go on as it is, add {kind} to data.allow, as in data.allow={kind} "
                f"(in Python, give the Dataset an attribute allow={kind!r}, or Samples that "
                "argument)."
            )
        warnings.append(Caution(said))
    return replace(samples, notes=[*samples.notes, *warnings], examined=True)


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [str(name) for name in np.ravel(np.array(given or [], object))]


def _findings(samples: Samples) -> Iterator[Finding]:
    if samples.classes:
        yield from _about_classes(samples)
    else:
        yield from _about_targets(samples)
    yield from _about_documents(samples)
    if samples.has_features:
        yield from _about_columns(samples)
    inputs = samples.inputs
    if isinstance(inputs, Items):
        if inputs.survey is None:  # Samples(dataset, targets) promises not to read every item
            return
        keys, finite, named = inputs.survey
    else:
        keys, named = row_keys(inputs), {}
        by_piece = (np.isfinite(piece).reshape(len(piece), -1) for piece in pieces(inputs))
        finite = np.concatenate([each.all(axis=1) for each in by_piece])
    if len(rows := np.flatnonzero(np.logical_not(finite))):
        yield Finding("strays", f"the inputs are missing or infinite in {_listed(rows)}")
    named = named | {n: v for n, v in samples.fields.items() if named_like_an_id(n) and v.ndim == 1}
    if samples.has_features:  # windows of tokens are often equal
        yield from _about_copies(samples, pd.Series(keys))
    if "document" not in samples.fields:
        yield from _about_groups(samples, np.array(keys, object), named)


def _about_classes(samples: Samples) -> Iterator[Finding]:
    names = [str(samples.classes[int(number)]) for number in np.unique(samples.targets)]
    words = [name for name in names if name.strip().casefold() in NO_LABEL]
    for name in [*words, *filter(None, [placeholder(names, _CODES)])]:
        yield Finding("placeholders", f"the label {name!r} counts as a class")
    folded = pd.Series(names).str.casefold().str.split().str.join(" ")
    if twice := [repr(name) for name in pd.Series(names)[folded.duplicated(keep=False)]][:4]:
        yield Finding("spellings", f"the labels {', '.join(twice)} count as different classes")
    if len(names) == 1:
        yield Finding("classes", f"all samples are of one class, {names[0]!r}")
    if len(names) > max(20, len(samples.targets) / 2):
        found = f"{len(samples.targets):,} samples have {len(names):,} classes"
        yield Finding("classes", f"{found}, so the labels look like ids or measurements")


def _about_targets(samples: Samples) -> Iterator[Finding]:
    targets = samples.targets
    if targets.dtype.kind == "f" and targets.size == len(targets):
        values = targets.ravel()
        if len(rows := np.flatnonzero(extreme(values, fit_inputs(values)))):
            found = f"the targets of {_listed(rows)}, such as {values[rows[0]]:g}, dwarf the others"
            yield Finding("extremes", found)


def _about_documents(samples: Samples) -> Iterator[Finding]:
    if "document" not in samples.fields:
        return
    documents = np.asarray(samples.fields["document"])
    if documents.ndim > 1:
        found = f"each `document` has the shape {documents.shape[1:]}"
        yield Finding("documents", f"{found}, and only a single value keeps samples together")
    elif shared := pd.Series(_roles(samples)).groupby(documents).nunique().gt(1).sum():
        found = f"{shared:,} of the documents have samples in two sets"
        yield Finding("documents", f"{found}, which give each other away")


def _about_columns(samples: Samples) -> Iterator[Finding]:
    """Judge inputs that are one row of numbers each, by rows that are spread over the data."""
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
    for row, column in np.argwhere(extreme(values, fit_inputs(values)))[:1]:
        found = f"input {column} (from 0) is {values[row, column]:g} in sample {rows[row]}"
        yield Finding("extremes", f"{found}, which dwarfs its other values")


def _about_copies(samples: Samples, keys: pd.Series) -> Iterator[Finding]:
    """Count the samples that repeat another's inputs and target, outside their own document."""
    if keys.is_unique or can_be_equal(samples.inputs, keys):
        return
    targets = pd.factorize(np.array(row_keys(samples.targets), object))[0]
    table = pd.DataFrame({"key": keys, "target": targets})
    documents = np.asarray(samples.fields.get("document", ()))
    table["document"] = documents if documents.shape == keys.shape else keys.index
    table = table[~common_cases(samples.inputs, keys, targets)].drop_duplicates()
    if len(rows := table.index[table.duplicated(["key", "target"])].to_numpy()):
        found = f"{_listed(rows)} repeat others. Copies can fall into two sets"
        yield Finding("copies", f"{found}, so scores look too good", few(len(rows), len(keys)))


def _about_groups(
    samples: Samples, keys: np.ndarray, named: dict[str, np.ndarray]
) -> Iterator[Finding]:
    classes = samples.targets.astype(int) if samples.classes else np.zeros(len(keys), int)
    rows = Rows(samples.inputs, keys, classes, _roles(samples))
    columns = [Column(name, np.asarray(values).astype(str)) for name, values in named.items()]
    harm = "seem to belong together, so scores would look better and surer than they are"
    if repeating := repeating_id(columns, rows):
        name, count, distinct = repeating
        found = f"the entry {name!r} looks like an id, and has {distinct:,} values in {count:,}"
        yield Finding("grouped", f"{found} samples. Those that share one {harm}")
    elif samples.has_features:
        for role in Role.TRUSTED, Role.TEST:
            if share := clumped_share(rows, role):
                found = f"{share:.0%} of the {role.name.lower()} samples lie far closer to a few"
                yield Finding("grouped", f"{found} others than to any training sample, and {harm}")


def _roles(samples: Samples) -> np.ndarray:
    if samples.roles is None:
        return np.full(len(samples.targets), Role.TRAIN)
    return np.asarray(samples.roles)


def _listed(rows: np.ndarray) -> str:
    """Return words like "3 samples (7, 9, 12)", with the first few places."""
    places = ", ".join(map(str, rows[:5])) + (", ..." if len(rows) > 5 else "")
    return f"sample {places}" if len(rows) == 1 else f"{len(rows):,} samples ({places})"
