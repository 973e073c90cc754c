"""A user's arrays in NPZ files: features, embeddings or images."""

from __future__ import annotations

from typing import Any

import numpy as np

from bistable.data.samples import Role, Samples
from bistable.errors import Caution, InputError
from bistable.ingest.arrays_file import open_archive
from bistable.ingest.joining import Part, join
from bistable.ingest.limits import PathLike, check_shape, locate
from bistable.ingest.phrases import counted, listing
from bistable.ingest.scaling import standardise, statistics, usable
from bistable.ingest.sets import locate_sets


def read_arrays(
    train: PathLike | None,
    val: PathLike | None = None,
    test: PathLike | None = None,
    inputs: str | int | None = None,
    label: str | int | None = None,
    id: str | int | None = None,
    trusted: str | int | None = None,
    holdout: float = 0.2,
    seed: int = 0,
) -> Samples:
    """Read the training, trusted (`val`) and test files. docs/data-files.md has the rules.

    `inputs`, `label`, `id` and `trusted` name arrays. The first two are looked for by their usual
    names, such as X and y.
    """
    notes: list[str] = []
    parts, arrays = [], []
    for role, path in locate_sets(train, val, test).items():
        with open_archive(path) as archive:
            x, y = archive.name("inputs", inputs), archive.name("label", label)
            notes.append(f"{path}: the inputs are {x!r} and the labels {y!r}.")
            arrays.append(_numeric(archive.read(x), f"{path}, array {x!r}"))
            rows = len(arrays[-1])
            ids = marks = None
            if id is not None:
                ids = archive.text(archive.name("id", id), rows)
            if trusted is not None and role == Role.TRAIN:
                marks = archive.text(archive.name("trusted", trusted), rows)
            parts.append(Part(str(path), role, archive.text(y, rows, one_hot=True), ids, marks))

    pool = join(parts, holdout, seed, notes)
    encoding: dict[str, Any] = {"kind": "arrays", "inputs": inputs, "id": id}
    encoding |= _fit(arrays[0], pool.train_rows, parts[0].file, notes)
    encoded = [_apply(encoding, x, part.file, notes) for x, part in zip(arrays, parts, strict=True)]
    return pool.samples(encoded, encoding, notes)


def encode_arrays(
    encoding: dict[str, Any], data: PathLike | np.ndarray, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of new rows."""
    ids = None
    if isinstance(data, PathLike):
        file = str(data)
        with open_archive(locate(data, "the path")) as archive:
            array = archive.read(archive.name("inputs", encoding["inputs"]))
            if encoding["id"] is not None and str(encoding["id"]) in archive.arrays.files:
                ids = archive.text(str(encoding["id"]), len(array))
    else:
        file, array = "The array", np.asarray(data)
    inputs = _apply(encoding, _numeric(array, file), file, notes)
    return inputs, ids or [str(row + 1) for row in range(len(inputs))]


def _numeric(array: np.ndarray, where: str) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{where} holds {array.dtype}, not real numbers. "
            "Check data.inputs, or read text columns with data=table."
        )
    return array.reshape(-1, 1) if array.ndim < 2 else array


def _as_images(array: np.ndarray) -> np.ndarray | None:
    """`array` as (n, channels, height, width), if it has the type and a shape of images."""
    if array.dtype != np.uint8 or array.ndim not in (3, 4):
        return None
    if array.ndim == 3:
        return array[:, None]
    if array.shape[1] in (1, 3):
        return array
    if array.shape[3] in (1, 3, 4):
        return array.transpose(0, 3, 1, 2)
    return array if array.shape[1] == 4 else None


def _fit(array: np.ndarray, rows: np.ndarray, file: str, notes: list[str]) -> dict[str, Any]:
    images = _as_images(array)
    if images is not None and images.max() > 1:  # zeros and ones would vanish, divided by 255
        notes.append("The inputs are 8-bit images.")
        return {"shape": list(images.shape[1:])}
    check_shape(file, len(array), array[0].size, wide=True)
    mean, scale = statistics(array[rows], axis=0 if array.ndim == 2 else None)
    how = "column by column" if array.ndim == 2 else "all alike"
    notes.append(f"The inputs were standardised by the training rows, {how}.")
    return {"shape": list(array.shape[1:]), "mean": mean.tolist(), "scale": scale.tolist()}


def _apply(encoding: dict[str, Any], array: np.ndarray, file: str, notes: list[str]) -> np.ndarray:
    shape, pixels = tuple(encoding["shape"]), "mean" not in encoding
    shaped = _as_images(array) if pixels else array
    if shaped is None or shaped.shape[1:] != shape:
        raise InputError(
            f"{file} has inputs of type {array.dtype} and shape {array.shape}, and each training "
            f"row is {'a uint8 image' if pixels else 'an array'} of shape {shape}. Save both alike."
        )
    if pixels:
        return np.ascontiguousarray(shaped)
    check_shape(file, len(array), int(np.prod(shape)), wide=True)
    if len(bad := np.flatnonzero(~usable(array).all(axis=tuple(range(1, array.ndim))))):
        notes.append(
            Caution(
                f"{file}: missing or infinite values were filled with the training mean in "
                f"{counted(len(bad), 'row')}: row {listing(bad + 1)}."
            )
        )
    return standardise(array, encoding["mean"], encoding["scale"])
