"""Turns new, possibly unlabelled data into inputs, exactly as the training data was."""

from __future__ import annotations

from typing import Any

import numpy as np

from bistable.errors import InputError
from bistable.ingest.arrays import encode_arrays
from bistable.ingest.folder import encode_folder
from bistable.ingest.table.reader import encode_table


def encode(
    encoding: dict[str, Any], data: Any, notes: list[str] | None = None
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of `data`. Rows without an id are numbered from 1.

    Args:
        encoding: The `Samples.encoding` of the training data.
        data: For a table, a path or a data frame. For arrays, a path or an array. For a folder,
            the path of a folder or of one image. Without an encoding, an array of inputs.
        notes: Receives the sentences on what was filled in or left out.
    """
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
