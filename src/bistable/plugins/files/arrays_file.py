"""Reads the arrays of an NPZ file, or of NPY files side by side. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.lib.npyio import NpzFile

from bistable.core.errors import InputError, did_you_mean
from bistable.plugins.files.limits import check_file, check_shape, locate
from bistable.plugins.files.phrases import quoted

Prepare = Callable[[np.ndarray], np.ndarray]
USUAL = {"inputs": ("x", "inputs", "embeddings", "features"), "label": ("y", "labels", "targets")}
_DAMAGED = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


class Archive:
    """The arrays of one set, by their names. Beside X_val.npy, y is y_val.npy."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_npy = path, path.suffix.lower() == ".npy"
        if self.is_npy:
            ending = "".join(path.stem.partition("_")[1:])
            files = sorted(file for file in path.parent.glob("*.npy") if file.stem.endswith(ending))
            self.names: Any = {file.stem.removesuffix(ending): file.name for file in files}
            return
        try:
            check_file(path)
            self.names = NpzFile(str(path), allow_pickle=False)  # type: ignore[arg-type]
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} cannot be read as an NPZ file ({error}). Save it with "
                "numpy.savez(path, X=inputs, y=labels), or read a table with data=table."
            ) from error
        if {"format", "shape", "data"} <= set(self.names):
            raise InputError(
                f"{path} holds a SciPy sparse matrix. Save it dense, with its labels: "
                "numpy.savez(path, X=matrix.toarray(), y=labels)."
            )

    def find(self, key: str, given: str | int | None) -> list[str]:
        """The arrays that `data.<key>` may name, or without it, those with a usual name."""
        if self.is_npy and (key == "inputs" or str(given).endswith(".npy")):
            return [self.path.name if key == "inputs" else str(given)]
        if str(given) in list(self.names):
            return [str(given)]
        if key == "inputs" and len(self.names) == 1:
            return list(self.names)
        sought = USUAL[key] if given is None else (str(given).casefold(),)
        return [name for name in self.names if name.casefold() in sought]

    def name(self, key: str, given: str | int | None) -> str:
        """The only array that `find` finds."""
        if len(found := self.find(key, given)) == 1:
            return found[0]
        cause = f"does not show which array is the {key}."
        if given is not None:
            cause = f"has no array {str(given)!r}.{did_you_mean(str(given), self.names)}"
        raise InputError(
            f"{self.path} {cause} It holds {quoted(self.names) or 'nothing'}. "
            f"Name one with data.{key}=NAME."
        )

    def unused(self, used: set[str]) -> list[str]:
        """Return the names of the other arrays. An NPY file may be used by its file's name."""
        files = {Path(name).name for name in used} if self.is_npy else set()
        return [n for n in self.names if n not in used and not (files and self.names[n] in files)]

    def read(self, name: str) -> np.ndarray:
        where = f"{self.path}, array {name!r}"
        file = self.path.parent / self.names.get(name, name) if self.is_npy else None
        if file and not file.exists():
            file = locate(name, "the name of the array")
        try:
            array = open_memmap(file, mode="r") if file else self.names[name]
        except _DAMAGED as error:
            if "allow_pickle" in str(error) or "Python objects" in str(error):
                raise InputError(
                    f"{where} holds pickled objects, which can run code when loaded. Save it again "
                    "after .astype(str), .astype(float) or, if it is a sparse matrix, .toarray()."
                ) from error
            raise InputError(f"{where} is damaged ({error}). Save it again.") from error
        if not isinstance(array, np.ndarray) or array.ndim == 0 or array.size == 0:
            raise InputError(f"{where} has no rows of values. Save one row for each sample.")
        check_shape(where, len(array))
        return array

    def text(self, name: str, rows: int, one_hot: bool = False) -> list[str]:
        """An array with one value for each of `rows` samples, or one-hot rows, as text."""
        array = self.read(name)
        is_matrix = array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf"
        if one_hot and is_matrix and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
            array = array.argmax(axis=1)
        if len(array) != rows or array.size != rows:
            raise InputError(
                f"{self.path}, array {name!r} has the shape {array.shape}, and the inputs have "
                f"{rows:,} rows. Save one value for each row."
            )
        if array.dtype.kind == "S":
            array = np.char.decode(array, "utf-8", "replace")
        if array.dtype.kind == "f":  # as whole numbers become where one is missing
            return ["" if np.isnan(v) else str(v).removesuffix(".0") for v in array.ravel()]
        return [str(value).strip() for value in array.ravel()]


class Mapped:
    """Reads like `np.concatenate([prepare(a) for a in arrays])[order]`, and holds none of it."""

    def __init__(self, arrays: Sequence[np.ndarray], order: np.ndarray, prepare: Prepare) -> None:
        self._arrays, self._order, self._prepare = arrays, order, prepare
        self._starts = np.cumsum([0, *map(len, arrays)])
        self.dtype = prepare(np.asarray(arrays[0][:1])).dtype
        self.shape = (len(order), *arrays[0].shape[1:])
        self.ndim, self.nbytes = len(self.shape), math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        rows = np.asarray(self._order[index])
        found = np.empty((*rows.shape, *self.shape[1:]), self.dtype)
        for array, start in zip(self._arrays, self._starts, strict=False):
            here = (start <= rows) & (rows < start + len(array))
            found[here] = self._prepare(np.asarray(array[rows[here] - start]))
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
