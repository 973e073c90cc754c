"""Turning new, possibly unlabelled data into inputs, exactly as the training data was."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bistable.core.errors import Caution
from bistable.plugins.files.arrays import encode_arrays
from bistable.plugins.files.arrays_file import Archive
from bistable.plugins.files.folder import encode_folder
from bistable.plugins.files.reading import start
from bistable.plugins.files.table.reader import FORMAT_KEYS, encode_table
from bistable.runs.files import ENCODING_ARRAYS

_ENCODERS = {"table": encode_table, "arrays": encode_arrays, "folder": encode_folder}


def encode(
    encoding: dict[str, Any], data: Any, folder: Path | None = None, allow: Any = ()
) -> tuple[np.ndarray, list[str]]:
    """Return the inputs and the ids of `data`. Rows without an id are numbered from 1.

    Issue a Python warning for whatever had to be filled in or left out.

    Args:
        encoding: The `Samples.encoding` of the training data.
        data: For a table, a path or a data frame. For arrays, a path or an array. For a folder,
            the path of a folder or of one image.
        folder: The run's folder. An encoding that was stored has its "arrays" there.
        allow: Doubts to overrule, besides those that `data.allow` did for the training data.
    """
    if folder is not None and "arrays" in encoding:
        stored = Archive(folder / ENCODING_ARRAYS)
        arrays = {name: stored.read(stored.name("text", name)) for name in encoding["arrays"]}
        encoding = encoding | {"arrays": arrays}
    reading = start(**{key: encoding.get(key) for key in FORMAT_KEYS}, allow=allow)
    reading.allow.extend(encoding.get("allow", ["all"]))
    inputs, ids = _ENCODERS[encoding["kind"]](encoding, data, reading)
    for note in reading.notes:
        if isinstance(note, Caution):
            warnings.warn(note, stacklevel=_level_of_user())
    ids = ids or [""] * len(inputs)
    return inputs, [name or str(row) for row, name in enumerate(ids, 1)]


def _level_of_user() -> int:
    """Return the `stacklevel` at which the caller's warning points at code outside this package."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__name__", "").startswith("bistable."):
        frame, level = frame.f_back, level + 1
    return level
