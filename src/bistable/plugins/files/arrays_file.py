"""Reading the arrays of an NPZ file, or of NPY files side by side. Nothing is ever unpickled."""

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
# The names that are looked for if `data.inputs` or `data.label` is not set.
USUAL_NAMES = {
    "inputs": ("x", "inputs", "embeddings", "features"),
    "label": ("y", "labels", "targets"),
}
_DAMAGED = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


class Archive:
    """The named arrays of one set: those in an NPZ file, or the NPY files that go together.

    NPY files go together if they share a folder and the end of their names. So beside X_val.npy,
    the array "y" is the file y_val.npy.
    """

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
        """Return the names of the arrays that may be meant by `data.<key>=<given>`.

        If `given` is None, these are the arrays that have a usual name for that key.
        """
        if self.is_npy and (key == "inputs" or str(given).endswith(".npy")):
            return [self.path.name if key == "inputs" else str(given)]
        if str(given) in list(self.names):
            return [str(given)]
        if key == "inputs" and len(self.names) == 1:
            return list(self.names)
        sought = USUAL_NAMES[key] if given is None else (str(given).casefold(),)
        return [name for name in self.names if name.casefold() in sought]

    def name(self, key: str, given: str | int | None) -> str:
        """Return the name of the one array that `find` finds, or raise InputError."""
        if len(matches := self.find(key, given)) == 1:
            return matches[0]
        cause = f"does not show which array is the {key}."
        if given is not None:
            cause = f"has no array {str(given)!r}.{did_you_mean(str(given), self.names)}"
        raise InputError(
            f"{self.path} {cause} It holds {quoted(self.names) or 'nothing'}. "
            f"Name one with data.{key}=NAME."
        )

    def unused(self, used: set[str]) -> list[str]:
        """Return the names of the arrays that are not in `used`, which may also name NPY files."""
        unused = [name for name in self.names if name not in used]
        if not self.is_npy:
            return unused
        used_files = {Path(name).name for name in used}
        return [name for name in unused if self.names[name] not in used_files]

    def read(self, name: str) -> np.ndarray:
        """Return an array, memory-mapped if it is an NPY file. Raise InputError if unusable."""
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
        """Return an array's values as text. Raise InputError unless it has `rows` values.

        With `one_hot`, a matrix of one-hot rows is accepted too, and gives each row's class number.
        """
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
        if array.dtype.kind == "f":  # integers are stored as floats if one of them is missing
            return ["" if np.isnan(v) else str(v).removesuffix(".0") for v in array.ravel()]
        return [str(value).strip() for value in array.ravel()]


class LazyRows:
    """Several arrays that read like one, without being copied into memory.

    Indexing gives what `np.concatenate([prepare(a) for a in arrays])[order]` would give, but reads
    and prepares only the rows that are asked for.
    """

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
        result = np.empty((*rows.shape, *self.shape[1:]), self.dtype)
        for array, start in zip(self._arrays, self._starts, strict=False):
            in_array = (start <= rows) & (rows < start + len(array))
            result[in_array] = self._prepare(np.asarray(array[rows[in_array] - start]))
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
