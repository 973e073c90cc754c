"""Reading windows of tokens from memory-mapped files, so that a corpus need not fit in memory."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

#: The target at a position that has no token to predict. PyTorch's cross-entropy ignores it.
PADDING = -100
# A file is mapped anew after this many windows, since until then the pages that were read count as
# this process's memory.
WINDOWS_PER_MAP = 2048


@dataclass
class TokenFile:
    """A memory-mapped file of `count` tokens, whose SHA-256 is `digest`.

    A run goes on unharmed if the file is deleted.
    """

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
        """Return the tokens at `places` (windows, width). Past the end, the last one repeats."""
        if self._read > WINDOWS_PER_MAP:
            self._read = 0
            with suppress(OSError, ValueError):  # the file is gone, but the old map still holds it
                self._map = self._mapped()
        self._read += len(places)
        return self._map.take(places, mode="clip")


@dataclass
class Windows:
    """Windows of tokens that read like an int64 array (windows, width), but stay on disk.

    Attributes:
        files: The files of tokens, which are treated as one long sequence.
        starts: The position of each window's first token in that sequence.
        lengths: The number of real tokens in each window.
        width: The length to which every window is padded.
        fill: The value that pads a window.
        head: The values that replace the first tokens of some windows, such as a start token.
        headed: A mask of the windows that get the `head`.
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
        starts, offsets = np.asarray(self.starts[rows]), np.arange(self.width)
        tokens = np.empty((*starts.shape, self.width), self.dtype)
        for file in self.files:
            if (in_file := (starts >= 0) & (starts < file.count)).any():
                tokens[in_file] = file[starts[in_file][:, None] + offsets]
            starts = starts - file.count
        if self.head and self.headed is not None:
            first = tokens[..., : len(self.head)]
            first[...] = np.where(np.asarray(self.headed[rows])[..., None], self.head, first)
        return np.where(offsets < np.asarray(self.lengths[rows])[..., None], tokens, self.fill)

    @cached_property
    def digest(self) -> bytes:
        """A hash that identifies the windows without reading their tokens."""
        digest = hashlib.sha256(repr([self.width, *(f.digest for f in self.files)]).encode())
        digest.update(self.starts.data)
        digest.update(self.lengths.data)
        if self.head:
            digest.update(repr(list(self.head)).encode())
        return digest.digest()
