"""A user's arrays in NPZ or NPY files: features, embeddings or images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.data.doubts import few
from bistable.data.grouping import Column
from bistable.data.pool import pieces
from bistable.data.samples import Role, Samples
from bistable.data.scaling import TAMED, extreme, fit_inputs, off_scale, standardise, usable
from bistable.plugins.files.agreement import doubt_restated
from bistable.plugins.files.arrays_file import Archive
from bistable.plugins.files.joining import Part, Pool
from bistable.plugins.files.keys import refuse_idle, start_reader
from bistable.plugins.files.limits import Given, PathLike, check_shape, locate, locate_sets
from bistable.plugins.files.phrases import listing
from bistable.plugins.files.reading import Reading

SAMPLED = 2**24  # how many values of a large array stand for all of them


def read_arrays(train: Given, val: Given = None, test: Given = None, **keys: Any) -> Samples:
    """Read the training, trusted (`val`) and test files, by the keys of a `Reading`."""
    paths = locate_sets(train, val, test)
    reading = start_reader("arrays", keys, paths)
    _check_keys(paths, reading)
    parts, arrays, stored, others = [], [], {}, []
    for role, path in paths.items():
        archive = Archive(path)
        x, y = archive.name("inputs", reading.inputs), archive.name("label", reading.label)
        reading.note(f"{path}: the inputs are {x!r} and the labels {y!r}.")
        arrays.append(numeric(archive.read(x), f"{path}, array {x!r}"))
        text = partial(archive.text, rows=len(arrays[-1]))
        ids = text(archive.name("id", reading.id)) if reading.id else None
        is_marked = reading.trusted and role == Role.TRAIN
        marks = text(archive.name("trusted", reading.trusted)) if is_marked else None
        labels, stored[path] = text(y, one_hot=reading.task != "regression"), archive.read(y)
        documents = text(archive.name("document", reading.document)) if reading.document else None
        parts.append(Part(str(path), role, labels, ids, marks, documents=documents))
        used = {x, y, *(archive.find("trusted", reading.trusted) if is_marked else ())}
        others.append((archive, archive.unused(used), len(labels)))
    files = [each.filename for each in stored.values() if isinstance(each, np.memmap)]
    if shared := [file for file in files if files.count(file) > 1]:
        raise InputError(
            f"Two sets would take their labels from {shared[0]}. Name the files like X_val.npy "
            "and y_val.npy, or give each set its own folder."
        )
    if len(widths := {y[0].size: path for path, y in stored.items() if y[0].size > 1}) > 1:
        raise InputError(
            f"The one-hot labels have {listing(f'{n} columns in {p}' for n, p in widths.items())}, "
            "so a column may stand for two classes. Give all sets the same columns."
        )
    return array_samples(arrays, parts, reading, _possible_ids(others, reading))


def _check_keys(paths: dict[Role, Path], reading: Reading) -> None:
    if reading.verbatim and reading.task == "regression" and not reading.document:
        refuse_idle(reading, "verbatim", "a regression on arrays has no names to spell")
    if reading.inputs and all(path.suffix.lower() == ".npy" for path in paths.values()):
        own = paths[Role.TRAIN]
        if reading.inputs not in (own.name, own.stem, own.stem.partition("_")[0]):
            cure = "Name the file of the inputs in data.train."
            refuse_idle(reading, "inputs", f"{own} is an NPY file, and so the inputs itself", cure)


def _possible_ids(sets: list[tuple[Archive, list[str], int]], reading: Reading) -> Iterator[Column]:
    """Yield each unused array with one value for each row, which may say which belong together.

    `sets` has each set's arrays, the names of those that are unused, and its number of rows.
    """
    for name in dict.fromkeys(name for _, unused, _ in sets for name in unused):
        values = []
        for archive, _, rows in sets:
            try:
                values += archive.text(name, rows) if name in archive.names else [""] * rows
            except InputError:  # it has another shape, or is pickled
                values += [""] * rows
        yield Column(name, np.array(values, object), is_id=name in (reading.id, "groups"))


def array_samples(
    arrays: Sequence[np.ndarray],
    parts: Sequence[Part],
    reading: Reading,
    possible_ids: Iterable[Column] = (),
) -> Samples:
    """Return the samples of each part's array of inputs."""
    encoding: dict[str, Any] = {"kind": "arrays", "inputs": reading.inputs, "id": reading.id}
    pool = Pool(parts, encoding, reading)
    encoding |= _fit(arrays[0], pool.train_rows, reading)
    shaped = [_check(encoding, x, p.file, reading) for x, p in zip(arrays, parts, strict=True)]
    if "mean" in encoding and arrays[0].ndim == 2:
        rows = pool.train_rows[:: 4 * arrays[0].size // SAMPLED + 1]
        columns = pd.DataFrame(arrays[0][rows], dtype=np.result_type(arrays[0], np.float32))
        doubt_restated(parts[0].file, columns, pool.targets[rows], reading)
    return pool.samples(shaped, partial(_prepare, encoding), columns=possible_ids)


def encode_arrays(encoding: dict[str, Any], data: Any, reading: Reading) -> tuple[np.ndarray, Any]:
    """The inputs and any ids of new rows."""
    file, ids = "The array", None
    if isinstance(data, PathLike):
        archive = Archive(locate(file := str(data), "the path"))
        data = archive.read(archive.name("inputs", encoding["inputs"]))
        if encoding["id"] is not None and archive.find("id", encoding["id"]):
            ids = archive.text(archive.name("id", encoding["id"]), len(data))
    array = numeric(data, file)
    return _prepare(encoding, _check(encoding, array, file, reading)), ids


def numeric(values: Any, where: str) -> np.ndarray:
    try:
        array = np.asanyarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{where} must hold numbers whose rows are alike: {error}") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(
            f"{where} holds {array.size:,} values of type {array.dtype}, not real numbers. "
            "Check data.inputs, or read text columns with data=table."
        )
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(float), np.nan)
    return array.reshape(-1, 1) if array.ndim < 2 else array


def _as_images(array: np.ndarray) -> np.ndarray | None:
    """`array` as (n, channels, height, width), if it has the type and a shape of images."""
    if array.dtype != np.uint8 or array.ndim not in (3, 4):
        return None
    if array.ndim == 3:
        return array[:, None]
    if array.shape[1] not in (1, 3) and array.shape[3] in (1, 3, 4):
        return array.transpose(0, 3, 1, 2)
    return array if array.shape[1] in (1, 3, 4) else None


def _sample(array: np.ndarray, rows: np.ndarray, most: float = np.inf) -> np.ndarray:
    count = int(min(len(rows), most, SAMPLED // array[0].size + 2))
    return np.asarray(array[np.sort(np.random.default_rng(0).choice(rows, count, replace=False))])


def _fit(array: np.ndarray, rows: np.ndarray, reading: Reading) -> dict[str, Any]:
    whole, shape = array.dtype.kind in "iu", list(array.shape[1:])
    if not reading.standardise:
        return {"shape": shape, "dtype": "int64" if whole else "float32"}
    images = _as_images(array)
    if images is not None and images.max() > 1:  # zeros and ones would vanish, divided by 255
        reading.note("The inputs are 8-bit images.")
        return {"shape": list(images.shape[1:])}
    how = "column by column" if array.ndim == 2 else "all alike"
    cure = " If they are token ids, set data.standardise=false." * whole
    reading.note(f"The inputs were standardised by the training rows, {how}.{cure}")
    values = _sample(array, rows) if isinstance(array, np.memmap) else array[rows]
    return fit_inputs(values, not reading.switches_off("extremes")) | {"shape": shape}


def _check(encoding: dict[str, Any], array: np.ndarray, file: str, reading: Reading) -> np.ndarray:
    """A view of `array` in the shape of the training rows."""
    shape, pixels = tuple(encoding["shape"]), not encoding.keys() & {"mean", "dtype"}
    shaped, whole = _as_images(array) if pixels else array, encoding.get("dtype") == "int64"
    if shaped is None or shaped.shape[1:] != shape or (whole and array.dtype.kind == "f"):
        kind = "a uint8 image" if pixels else "an array of integers" if whole else "an array"
        raise InputError(
            f"{file} has inputs of type {array.dtype} and shape {array.shape}, and each training "
            f"row is {kind} of shape {shape}. Save both alike."
        )
    sample = _sample(array, np.arange(len(array)), 1000)
    if pixels:
        if sample.max() == 1:
            reading.doubt("units", f"{file}: the pixels are all 0 or 1, and so nearly black")
        return shaped
    if not isinstance(array, np.memmap):
        check_shape(file, len(array), array[0].size, wide=True)
    if len(bad := _rows_with(array, lambda piece: ~usable(piece))):
        found = f"{file} has missing or infinite values in row {listing(bad + 1)}"
        if "mean" not in encoding:
            raise InputError(f"{found}. Fill them in, or leave data.standardise=true.")
        blank = len(array) >= 5 and np.any(encoding["mean"] * ~usable(sample).any(0))
        rare = few(len(_rows_with(array, np.isinf)), len(array)) and not blank
        reading.doubt("strays", f"{found}, which count as the training mean", rare)
    if "mean" in encoding and len(off := np.flatnonzero(off_scale(sample, encoding))):
        found = f"{file}: the inputs" + f" in column {listing(off)} (from 0)" * (array.ndim == 2)
        reading.doubt("units", f"{found} lie far outside the training rows' scale", len(array) < 5)
    if len(far := _rows_with(array, partial(extreme, fitted=encoding))):
        value = array[far[0]][extreme(array[far[0]], encoding)][0]
        reading.doubt("extremes", f"{file}: {TAMED} in row {listing(far + 1)}: {value:g}", True)
    return array


def _rows_with(array: np.ndarray, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    found = [test(piece).reshape(len(piece), -1).any(axis=1) for piece in pieces(array)]
    return np.flatnonzero(np.concatenate(found))


def _prepare(encoding: dict[str, Any], rows: np.ndarray) -> np.ndarray:
    if "mean" in encoding:
        return standardise(rows, encoding)
    return np.ascontiguousarray(rows, encoding.get("dtype"))
