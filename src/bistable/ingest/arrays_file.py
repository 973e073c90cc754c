"""Reads the arrays of an NPZ file. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from bistable.errors import InputError, did_you_mean
from bistable.ingest.limits import check_file, check_shape
from bistable.ingest.phrases import quoted

USUAL = {"inputs": ("x", "inputs", "embeddings", "features"), "label": ("y", "labels", "targets")}
_DAMAGED = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Archive:
    """An open NPZ file."""

    path: Path
    arrays: NpzFile

    def name(self, key: str, given: str | int | None) -> str:
        """The array that `data.<key>` names, or else the only one with a usual name for it."""
        names: Sequence[str] = self.arrays.files
        if given is not None and str(given) in names:
            return str(given)
        sought = USUAL[key] if given is None else (str(given).casefold(),)
        found = [name for name in names if name.casefold() in sought]
        if len(found) == 1:
            return found[0]
        if given is None:
            cause = f"does not show which array is the {key}."
        else:
            cause = f"has no array {str(given)!r}.{did_you_mean(str(given), names)}"
        raise InputError(
            f"{self.path} {cause} It holds {quoted(names) or 'nothing'}. "
            f"Name one with data.{key}=NAME."
        )

    def read(self, name: str) -> np.ndarray:
        where = f"{self.path}, array {name!r}"
        try:
            array = self.arrays[name]
        except _DAMAGED as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{where} holds pickled Python objects, which can run code when loaded. "
                    "Save it again after .astype(str) or .astype(float)."
                ) from error
            raise InputError(f"{where} is damaged ({error}). Save it again.") from error
        if not isinstance(array, np.ndarray) or array.ndim == 0 or array.size == 0:
            raise InputError(f"{where} has no rows of values. Save one row for each sample.")
        check_shape(where, len(array))
        return array

    def text(self, name: str, rows: int, one_hot: bool = False) -> list[str]:
        """An array with one value for each of `rows` samples, or one-hot rows, as text."""
        array = self.read(name)
        if one_hot and _is_one_hot(array):
            array = array.argmax(axis=1)
        if len(array) != rows or array.size != rows:
            raise InputError(
                f"{self.path}, array {name!r} has the shape {array.shape}, and the inputs have "
                f"{rows:,} rows. Save one value for each row."
            )
        if array.dtype.kind == "S":
            array = np.char.decode(array, "utf-8", "replace")
        return [str(value).strip() for value in array.ravel()]


def _is_one_hot(array: np.ndarray) -> bool:
    if array.ndim != 2 or array.shape[1] == 1 or array.dtype.kind not in "biuf":
        return False
    return bool(np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all())


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with ExitStack() as stack:
        try:
            check_file(path)
            arrays = NpzFile(stack.enter_context(path.open("rb")), allow_pickle=False)
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} cannot be read as an NPZ file ({error}). Save it with "
                "numpy.savez(path, X=inputs, y=labels), or read a table with data=table."
            ) from error
        yield Archive(path, arrays)
