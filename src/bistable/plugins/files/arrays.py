"""Reading a user's arrays from NPZ or NPY files: features, embeddings or images."""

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
from bistable.plugins.files.joining import JoinedRows, Part
from bistable.plugins.files.keys import refuse_idle, start_reader
from bistable.plugins.files.limits import (
    SHORT_FILE,
    OptionalPath,
    PathLike,
    check_shape,
    locate,
    locate_sets,
)
from bistable.plugins.files.phrases import listing
from bistable.plugins.files.reading import Reading

# The statistics of a large array are estimated from about this many of its values.
SAMPLED = 2**24
# The rows that are sampled to check a file's scale.
CHECKED_ROWS = 1000


def read_arrays(
    train: OptionalPath, val: OptionalPath = None, test: OptionalPath = None, **keys: Any
) -> Samples:
    """Return the samples in a user's NPZ or NPY files.

    Args:
        train: The training file, whose labels may be wrong.
        val: The file whose labels are trusted.
        test: The file for the final scores.
        **keys: The other keys of `data`, which conf/data/arrays.yaml describes.
    """
    paths = locate_sets(train, val, test)
    reading = start_reader("arrays", keys, paths)
    _check_keys(paths, reading)
    parts, arrays, label_arrays, unused = [], [], {}, []
    for role, path in paths.items():
        archive = Archive(path)
        x, y = archive.name("inputs", reading.inputs), archive.name("label", reading.label)
        reading.note(f"{path}: the inputs are {x!r} and the labels {y!r}.")
        arrays.append(numeric(archive.read(x), f"{path}, array {x!r}"))
        text = partial(archive.text, rows=len(arrays[-1]))
        ids = text(archive.name("id", reading.id)) if reading.id else None
        is_marked = reading.trusted and role == Role.TRAIN
        marks = text(archive.name("trusted", reading.trusted)) if is_marked else None
        labels, label_arrays[path] = text(y, one_hot=reading.task != "regression"), archive.read(y)
        documents = text(archive.name("document", reading.document)) if reading.document else None
        parts.append(Part(str(path), role, labels, ids, marks, documents=documents))
        used = {x, y}
        if is_marked:
            used.update(archive.find("trusted", reading.trusted))
        unused.append((archive, archive.unused(used), len(labels)))
    _check_label_arrays(label_arrays)
    return array_samples(arrays, parts, reading, _possible_ids(unused, reading))


def _check_label_arrays(labels: dict[Path, np.ndarray]) -> None:
    """Raise InputError if two sets share a file of labels, or have unlike one-hot labels."""
    files = [each.filename for each in labels.values() if isinstance(each, np.memmap)]
    if shared := [file for file in files if files.count(file) > 1]:
        raise InputError(
            f"Two sets would take their labels from {shared[0]}. Name the files like X_val.npy "
            "and y_val.npy, or give each set its own folder."
        )
    widths = {y[0].size: path for path, y in labels.items() if y[0].size > 1}
    if len(widths) > 1:
        raise InputError(
            f"The one-hot labels have {listing(f'{n} columns in {p}' for n, p in widths.items())}, "
            "so a column may stand for two classes. Give all sets the same columns."
        )


def _check_keys(paths: dict[Role, Path], reading: Reading) -> None:
    """Raise InputError if `data.verbatim` or `data.inputs` would have no effect."""
    if reading.verbatim and reading.task == "regression" and not reading.document:
        refuse_idle(reading, "verbatim", "a regression on arrays has no names to spell")
    if reading.inputs and all(path.suffix.lower() == ".npy" for path in paths.values()):
        path = paths[Role.TRAIN]
        if reading.inputs not in (path.name, path.stem, path.stem.partition("_")[0]):
            cure = "Name the file of the inputs in data.train."
            reason = f"{path} is an NPY file, and so the inputs itself"
            refuse_idle(reading, "inputs", reason, cure)


def _possible_ids(sets: list[tuple[Archive, list[str], int]], reading: Reading) -> Iterator[Column]:
    """Yield each unused array as a column that may show which rows belong together.

    `sets` has each set's archive, the names of its unused arrays, and its number of rows. Where a
    set has no such array with one value for each row, its values are "".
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
    """Return the samples made from one array of inputs (rows, ...) for each of the `parts`.

    `possible_ids` are the columns that may show which rows belong together.
    """
    encoding: dict[str, Any] = {"kind": "arrays", "inputs": reading.inputs, "id": reading.id}
    joined = JoinedRows(parts, encoding, reading)
    encoding |= _fit_encoding(arrays[0], joined.train_rows, reading)
    shaped = [_checked(encoding, x, p.file, reading) for x, p in zip(arrays, parts, strict=True)]
    if "mean" in encoding and arrays[0].ndim == 2:
        stride = 4 * arrays[0].size // SAMPLED + 1
        rows = joined.train_rows[::stride]
        columns = pd.DataFrame(arrays[0][rows], dtype=np.result_type(arrays[0], np.float32))
        doubt_restated(parts[0].file, columns, joined.targets[rows], reading)
    return joined.samples(shaped, partial(_prepare, encoding), columns=possible_ids)


def encode_arrays(encoding: dict[str, Any], data: Any, reading: Reading) -> tuple[np.ndarray, Any]:
    """Return the inputs of new rows, from a path or an array, and their ids or None."""
    file, ids = "The array", None
    if isinstance(data, PathLike):
        file = str(data)
        archive = Archive(locate(file, "the path"))
        data = archive.read(archive.name("inputs", encoding["inputs"]))
        if encoding["id"] is not None and archive.find("id", encoding["id"]):
            ids = archive.text(archive.name("id", encoding["id"]), len(data))
    array = numeric(data, file)
    return _prepare(encoding, _checked(encoding, array, file, reading)), ids


def numeric(values: Any, where: str) -> np.ndarray:
    """Return `values` as an array of real numbers with at least two axes, or raise InputError.

    Masked values become NaN. `where` is what messages call the array.
    """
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
    """Return `array` as (n, channels, height, width), or None if it holds no 8-bit images."""
    if array.dtype != np.uint8 or array.ndim not in (3, 4):
        return None
    if array.ndim == 3:
        return array[:, None]
    if array.shape[1] not in (1, 3) and array.shape[3] in (1, 3, 4):
        return array.transpose(0, 3, 1, 2)
    return array if array.shape[1] in (1, 3, 4) else None


def _sample(array: np.ndarray, rows: np.ndarray, most: float = np.inf) -> np.ndarray:
    """Return a fixed random sample of at most `most` of these rows, and about `SAMPLED` values."""
    count = int(min(len(rows), most, SAMPLED // array[0].size + 2))
    return np.asarray(array[np.sort(np.random.default_rng(0).choice(rows, count, replace=False))])


def _fit_encoding(array: np.ndarray, rows: np.ndarray, reading: Reading) -> dict[str, Any]:
    """Return the encoding of the inputs, fitted on the training `rows`.

    It always has the `shape` of one sample. Standardised inputs also have a `mean` and a `scale`,
    inputs that stay as they are have a `dtype`, and 8-bit images have nothing more.
    """
    is_integer, shape = array.dtype.kind in "iu", list(array.shape[1:])
    if not reading.standardise:
        return {"shape": shape, "dtype": "int64" if is_integer else "float32"}
    images = _as_images(array)
    if images is not None and images.max() > 1:  # zeros and ones would vanish, divided by 255
        reading.note("The inputs are 8-bit images.")
        return {"shape": list(images.shape[1:])}
    how = "column by column" if array.ndim == 2 else "all alike"
    cure = " If they are token ids, set data.standardise=false." if is_integer else ""
    reading.note(f"The inputs were standardised by the training rows, {how}.{cure}")
    values = _sample(array, rows) if isinstance(array, np.memmap) else array[rows]
    return fit_inputs(values, not reading.switches_off("extremes")) | {"shape": shape}


def _checked(
    encoding: dict[str, Any], array: np.ndarray, file: str, reading: Reading
) -> np.ndarray:
    """Check that `array` is like the training inputs, and return a view of it in their shape."""
    shape = tuple(encoding["shape"])
    is_image = not encoding.keys() & {"mean", "dtype"}
    is_integer = encoding.get("dtype") == "int64"
    shaped = _as_images(array) if is_image else array
    if shaped is None or shaped.shape[1:] != shape or (is_integer and array.dtype.kind == "f"):
        kind = "an array"
        if is_image:
            kind = "a uint8 image"
        elif is_integer:
            kind = "an array of integers"
        raise InputError(
            f"{file} has inputs of type {array.dtype} and shape {array.shape}, and each training "
            f"row is {kind} of shape {shape}. Save both alike."
        )
    sample = _sample(array, np.arange(len(array)), CHECKED_ROWS)
    if is_image:
        if sample.max() == 1:
            reading.doubt("units", f"{file}: the pixels are all 0 or 1, and so nearly black")
        return shaped
    if not isinstance(array, np.memmap):
        check_shape(file, len(array), array[0].size, wide=True)
    _check_finite(encoding, array, sample, file, reading)
    _check_scale(encoding, array, sample, file, reading)
    return array


def _check_finite(
    encoding: dict[str, Any], array: np.ndarray, sample: np.ndarray, file: str, reading: Reading
) -> None:
    """Report missing and infinite values. Raise InputError if no mean can replace them."""
    rows = _rows_with(array, lambda piece: ~usable(piece))
    if not len(rows):
        return
    finding = f"{file} has missing or infinite values in row {listing(rows + 1)}"
    if "mean" not in encoding:
        raise InputError(f"{finding}. Fill them in, or leave data.standardise=true.")
    lacks_a_column = len(array) >= SHORT_FILE and np.any(encoding["mean"] * ~usable(sample).any(0))
    rare = few(len(_rows_with(array, np.isinf)), len(array)) and not lacks_a_column
    reading.doubt("strays", f"{finding}, which count as the training mean", rare)


def _check_scale(
    encoding: dict[str, Any], array: np.ndarray, sample: np.ndarray, file: str, reading: Reading
) -> None:
    """Report columns on another scale than the training rows, and single extreme values."""
    if "mean" in encoding and len(columns := np.flatnonzero(off_scale(sample, encoding))):
        where = f" in column {listing(columns)} (from 0)" if array.ndim == 2 else ""
        finding = f"{file}: the inputs{where} lie far outside the training rows' scale"
        reading.doubt("units", finding, rare=len(array) < SHORT_FILE)
    rows = _rows_with(array, partial(extreme, fitted=encoding))
    if len(rows):
        first_row = array[rows[0]]
        value = first_row[extreme(first_row, encoding)][0]
        finding = f"{file}: {TAMED} in row {listing(rows + 1)}: {value:g}"
        reading.doubt("extremes", finding, rare=True)


def _rows_with(array: np.ndarray, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the positions of the rows in which `test` holds for some value."""
    masks = [test(piece).reshape(len(piece), -1).any(axis=1) for piece in pieces(array)]
    return np.flatnonzero(np.concatenate(masks))


def _prepare(encoding: dict[str, Any], rows: np.ndarray) -> np.ndarray:
    """Return these rows as the model gets them: standardised, or in the encoding's type."""
    if "mean" in encoding:
        return standardise(rows, encoding)
    return np.ascontiguousarray(rows, encoding.get("dtype"))
