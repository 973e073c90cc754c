"""Converting one item of a `Dataset` to a dictionary of NumPy arrays, its *entries*."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from bistable.core.errors import InputError

# The keys under which a dictionary may hold its inputs and its targets. The first match counts.
INPUTS = ("inputs", "input", "x", "input_ids", "pixel_values", "image")
TARGETS = ("targets", "target", "y", "labels", "label")
# The entries that are read only once, before training. They may be text.
FIXED = ("targets", "group", "document")
# The names that a batch uses itself, and that a field therefore cannot have.
RESERVED = ("inputs", "targets", "positions")

Entries = dict[str, np.ndarray]


def by_role(named: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Rename the entries that hold the inputs and the targets to `inputs` and `targets`.

    If no key is one of `INPUTS`, the inputs are the first entry that has no other role. Return the
    renamed dictionary, and a map from the old names to the new ones.
    """
    target_key = next((name for name in TARGETS if name in named), None)
    candidates = [name for name in INPUTS if name in named]
    candidates += [name for name in named if name not in (target_key, *FIXED)]
    aliases = {}
    if candidates:
        aliases[candidates[0]] = "inputs"
    if target_key is not None:
        aliases[target_key] = "targets"
    return {aliases.get(name, str(name)): value for name, value in named.items()}, aliases


def entries(item: Any, where: str) -> tuple[Entries, dict[str, str]]:
    """Return an item's entries as arrays, and the aliases that `by_role` has found.

    The elements of a tuple are named "inputs", "targets", "2", "3" and so on. A dictionary's texts
    are left out, unless they are the targets, the group or the document.

    Args:
        item: What the dataset has returned.
        where: The item's name in error messages, such as "MyDataset[3]".
    """
    if hasattr(item, "_asdict") and len(item) > 2:
        item = item._asdict()
    if not isinstance(item, Mapping | tuple | list) or not len(item):
        raise InputError(
            f"{where} is a {type(item).__name__}, and must be a dictionary, or a tuple that starts "
            "with (input, target). Wrap it in a Dataset that returns one."
        )
    named = item if isinstance(item, Mapping) else item[0]
    aliases: dict[str, str] = {}
    if isinstance(named, Mapping):
        kept = {n: v for n, v in named.items() if n in (*FIXED, *TARGETS) or not _is_text(v)}
        values, aliases = by_role(kept)
    else:
        values = {"inputs": named}
    if not isinstance(item, Mapping):
        for i, value in enumerate(item[1:], start=1):
            values["targets" if i == 1 else str(i)] = value
    if "inputs" not in values or "positions" in values:
        raise InputError(
            f"{where} needs an entry with numbers, and none named `positions`. Turn text into "
            "token ids, or rename that entry."
        )
    return {name: _array(value, name, where) for name, value in values.items()}, aliases


def _is_text(value: Any) -> bool:
    """Return whether a value, or the first element of a list, is text or None."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return first is None or isinstance(first, str | bytes)


def _array(given: Any, name: str, where: str) -> np.ndarray:
    """Convert the entry `name` to an array. An image becomes (channels, height, width)."""
    value = given.numpy(force=True) if isinstance(given, torch.Tensor) else given
    if isinstance(value, Image.Image):
        value = np.atleast_3d(np.asarray(value)).transpose(2, 0, 1)
    parts = value if isinstance(value, tuple | list) else [value]
    ragged = len({np.shape(part) for part in parts}) > 1
    if ragged or (name not in FIXED and np.asarray(value).dtype.kind not in "biuf"):
        what = "input" if name == "inputs" else f"entry {name!r}"
        raise InputError(
            f"The {what} of {where} is a {type(given).__name__}. Make it one tensor, array or "
            "image; turn text into token ids."
        )
    return np.array(value, ndmin=1 if name == "inputs" else 0)
