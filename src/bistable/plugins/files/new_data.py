"""Turns new, possibly unlabelled data into inputs, exactly as the training data was."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bistable.core.errors import Caution
from bistable.plugins.files.arrays import encode_arrays
from bistable.plugins.files.arrays_file import Archive
from bistable.plugins.files.folder import encode_folder
from bistable.plugins.files.reading import start
from bistable.plugins.files.table.reader import FORMAT, encode_table
from bistable.runs.files import ENCODING_ARRAYS

_ENCODERS = {"table": encode_table, "arrays": encode_arrays, "folder": encode_folder}


def encode(
    encoding: dict[str, Any], data: Any, folder: Path | None = None, allow: Any = ()
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of `data`. Rows without an id are numbered from 1.

    What had to be filled in or left out is a Python warning.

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
    reading = start(**{key: encoding.get(key) for key in FORMAT}, allow=allow)
    reading.allow.extend(encoding.get("allow", ["all"]))
    data, ids = _ENCODERS[encoding["kind"]](encoding, data, reading)
    for note in reading.notes:
        if isinstance(note, Caution):
            warnings.warn(note, stacklevel=5)
    return data, [name or str(row) for row, name in enumerate(ids or [""] * len(data), 1)]
