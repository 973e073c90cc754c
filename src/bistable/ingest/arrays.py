"""A user's arrays in NPZ or NPY files: features, embeddings or images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bistable.data.samples import Role, Samples
from bistable.errors import Caution, InputError
from bistable.ingest.arrays_file import open_archive
from bistable.ingest.joining import Part, join
from bistable.ingest.limits import PathLike, check_shape, locate
from bistable.ingest.mapped import pieces
from bistable.ingest.phrases import listing
from bistable.ingest.scaling import standardise, statistics, usable
from bistable.ingest.sets import locate_sets

SAMPLED = 2**24  # how many values of a memory-mapped array its mean and deviation are taken from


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
    task: str | None = None,
    standardise: bool = True,
) -> Samples:
    """Read the training, trusted (`val`) and test files. docs/data-files.md has the rules.

    `inputs`, `label`, `id` and `trusted` name arrays. The first two are looked for by their usual
    names, such as X and y.
    """
    notes: list[str] = []
    parts, arrays, mapped = [], [], set()
    for role, path in locate_sets(train, val, test).items():
        with open_archive(path) as archive:
            x, y = archive.name("inputs", inputs), archive.name("label", label)
            notes.append(f"{path}: the inputs are {x!r} and the labels {y!r}.")
            arrays.append(numeric(archive.read(x), f"{path}, array {x!r}"))
            rows = len(arrays[-1])
            ids = marks = values = None
            if id is not None:
                ids = archive.text(archive.name("id", id), rows)
            if trusted is not None and role == Role.TRAIN:
                marks = archive.text(archive.name("trusted", trusted), rows)
            labels = archive.text(y, rows, one_hot=task != "regression")
            if task == "regression":
                values = pd.to_numeric(np.array(labels, object), errors="coerce").astype(float)
            parts.append(Part(str(path), role, labels, ids, marks, values))
            if isinstance(arrays[-1], np.memmap):
                if (file := getattr(archive.read(y), "filename", None)) in mapped:
                    raise InputError(
                        f"{path} would take its labels from {file}, as another set does. Name the "
                        "files like X_val.npy and y_val.npy, or give each set its own folder."
                    )
                mapped.add(file)
    encoding = {"inputs": inputs, "id": id, "as_saved": not standardise}
    return array_samples(arrays, parts, encoding, holdout, seed, notes, task)


def array_samples(
    arrays: Sequence[np.ndarray],
    parts: Sequence[Part],
    encoding: dict[str, Any],
    holdout: float,
    seed: int,
    notes: list[str],
    task: str | None = None,
) -> Samples:
    pool = join(parts, holdout, seed, notes, task)
    fitted = _fit(arrays[0], pool.train_rows, encoding.get("as_saved", False), notes)
    encoding = encoding | {"kind": "arrays"} | fitted
    shaped = [_check(encoding, x, part.file, notes) for x, part in zip(arrays, parts, strict=True)]
    return pool.samples(shaped, encoding, notes, prepare=_preparation(encoding))


def encode_arrays(
    encoding: dict[str, Any], data: PathLike | np.ndarray, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The inputs and ids of new rows."""
    ids = None
    if isinstance(data, PathLike):
        file = str(data)
        with open_archive(locate(data, "the path")) as archive:
            array = archive.read(archive.name("inputs", encoding["inputs"]))
            if encoding["id"] is not None and str(encoding["id"]) in archive.names:
                ids = archive.text(str(encoding["id"]), len(array))
    else:
        file, array = "The array", np.asarray(data)
    inputs = _preparation(encoding)(_check(encoding, numeric(array, file), file, notes))
    return inputs, ids or [str(row + 1) for row in range(len(inputs))]


def numeric(array: np.ndarray, where: str) -> np.ndarray:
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


def _fit(array: np.ndarray, rows: np.ndarray, as_saved: bool, notes: list[str]) -> dict[str, Any]:
    whole = array.dtype.kind in "iu"
    if as_saved:
        return {"shape": list(array.shape[1:]), "dtype": "int64" if whole else "float32"}
    images = _as_images(array)
    if images is not None and images.max() > 1:  # zeros and ones would vanish, divided by 255
        notes.append("The inputs are 8-bit images.")
        return {"shape": list(images.shape[1:])}
    if isinstance(array, np.memmap) and len(rows) > (most := SAMPLED // array[0].size + 2):
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    mean, scale = statistics(np.asarray(array[rows]), axis=0 if array.ndim == 2 else None)
    how = "column by column" if array.ndim == 2 else "all alike"
    cure = " If they are token ids, set data.standardise=false." if whole else ""
    notes.append(f"The inputs were standardised by the training rows, {how}.{cure}")
    return {"shape": list(array.shape[1:]), "mean": mean.tolist(), "scale": scale.tolist()}


def _check(encoding: dict[str, Any], array: np.ndarray, file: str, notes: list[str]) -> np.ndarray:
    """A view of `array` in the shape of the training rows."""
    shape, pixels = tuple(encoding["shape"]), not encoding.keys() & {"mean", "dtype"}
    shaped = _as_images(array) if pixels else array
    whole = encoding.get("dtype") == "int64"
    if shaped is None or shaped.shape[1:] != shape or (whole and array.dtype.kind == "f"):
        kind = "a uint8 image" if pixels else "an array of integers" if whole else "an array"
        raise InputError(
            f"{file} has inputs of type {array.dtype} and shape {array.shape}, and each training "
            f"row is {kind} of shape {shape}. Save both alike."
        )
    if pixels:
        return shaped
    if not isinstance(array, np.memmap):
        check_shape(file, len(array), array[0].size, wide=True)
    fine = [usable(piece).reshape(len(piece), -1).all(axis=1) for piece in pieces(array)]
    if len(bad := np.flatnonzero(~np.concatenate(fine))):
        found = f"{file} has missing or infinite values in row {listing(bad + 1)}."
        if "mean" not in encoding:
            raise InputError(f"{found} Fill them in, or leave data.standardise=true.")
        notes.append(Caution(f"{found} They were filled with the training mean."))
    return array


def _preparation(encoding: dict[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    if "mean" not in encoding:
        return partial(np.ascontiguousarray, dtype=encoding.get("dtype"))
    return partial(standardise, mean=np.array(encoding["mean"]), scale=np.array(encoding["scale"]))
