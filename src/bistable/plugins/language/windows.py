"""Windows of tokens that stay on disk."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

#: Stands for the token that follows padding. PyTorch's cross-entropy ignores it.
PADDING = -100
# Pages that were read count as this process's memory until their file is mapped anew.
WINDOWS_PER_MAP = 2048


@dataclass
class TokenFile:
    """Tokens on disk, and the `digest` of that file. Deleting the file does a run no harm."""

    path: Path
    dtype: np.dtype
    count: int
    digest: str

    def __post_init__(self) -> None:
        self._map = self._mapped() if self.count else np.empty(0, self.dtype)
        self._read = 0

    def _mapped(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.count))

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        if self._read > WINDOWS_PER_MAP:
            self._read = 0
            with suppress(OSError, ValueError):  # the file is gone, but the old map still holds it
                self._map = self._mapped()
        self._read += len(places)
        return self._map.take(places, mode="clip")


@dataclass
class Windows:
    """Reads like an array (windows, width), with `fill` after each window's `lengths` tokens.

    `starts` count through the `files`, laid end to end. In the windows that are `headed`, the
    first tokens are replaced by `head`.
    """

    files: Sequence[TokenFile]
    starts: np.ndarray
    lengths: np.ndarray
    width: int
    fill: int
    head: Sequence[int] = ()
    headed: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.shape, self.dtype = (len(self.starts), self.width), np.dtype(np.int64)
        self.ndim, self.nbytes = 2, len(self.starts) * self.width * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        starts, along = np.asarray(self.starts[rows]), np.arange(self.width)
        found = np.empty((*starts.shape, self.width), self.dtype)
        for file in self.files:
            if (here := (starts >= 0) & (starts < file.count)).any():
                found[here] = file[starts[here][:, None] + along]
            starts = starts - file.count
        if self.head and self.headed is not None:
            first = found[..., : len(self.head)]
            first[...] = np.where(np.asarray(self.headed[rows])[..., None], self.head, first)
        return np.where(along < np.asarray(self.lengths[rows])[..., None], found, self.fill)

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(repr([self.width, *(f.digest for f in self.files)]).encode())
        digest.update(self.starts.data)
        digest.update(self.lengths.data)
        if self.head:
            digest.update(repr(list(self.head)).encode())
        return digest.digest()
