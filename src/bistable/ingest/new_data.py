"""Turns new, possibly unlabelled data into inputs, exactly as the training data was."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from bistable.errors import InputError
from bistable.ingest.arrays import encode_arrays
from bistable.ingest.arrays_file import open_archive
from bistable.ingest.folder import encode_folder
from bistable.ingest.table.reader import encode_table

# In a run's folder: the "arrays" of an encoding, which are too large for JSON.
ARRAYS = "features.npz"


def as_json(encoding: dict[str, Any]) -> dict[str, Any]:
    """`encoding` with only the names of its arrays."""
    return encoding | {"arrays": list(encoding["arrays"])} if "arrays" in encoding else encoding


def encode(
    encoding: dict[str, Any], data: Any, notes: list[str] | None = None, folder: Path | None = None
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of `data`. Rows without an id are numbered from 1.

    Args:
        encoding: The `Samples.encoding` of the training data.
        data: For a table, a path or a data frame. For arrays, a path or an array. For a folder,
            the path of a folder or of one image. Without an encoding, an array of inputs.
        notes: Receives the sentences on what was filled in or left out.
        folder: The run's folder. An encoding that was stored has its "arrays" there.
    """
    if folder is not None and "arrays" in encoding:
        with open_archive(folder / ARRAYS) as stored:
            arrays = {name: stored.read(stored.name("text", name)) for name in encoding["arrays"]}
        encoding = encoding | {"arrays": arrays}
    notes = [] if notes is None else notes
    match encoding.get("kind"):
        case "table":
            return encode_table(encoding, data, notes)
        case "arrays":
            return encode_arrays(encoding, data, notes)
        case "folder":
            return encode_folder(encoding, data, notes)
        case None if isinstance(data, np.ndarray):
            return data, [str(row + 1) for row in range(len(data))]
        case None:
            raise InputError("The model was not trained on files: give it a NumPy array of inputs.")
        case kind:
            raise InputError(f"This version cannot encode data of kind {kind!r}. Upgrade bistable.")
