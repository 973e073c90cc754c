"""Randomness as a function of (seed, repeat, purpose, counter), never of global state.

So a repeat is the same whatever the number of repeats, every solver sees the same data, a
resumed run is exact, and a short run is a prefix of a long one.
"""

import random
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from bistable.core.settings import Sampling

# How many positions are drawn from one generator. Changing it changes every result.
CHUNK = 2048


def generator(seed: int, repeat: int, purpose: str, *counters: int) -> np.random.Generator:
    """Return the NumPy generator that the seed, repeat, purpose and counters determine."""
    return np.random.default_rng([seed, repeat, zlib.crc32(purpose.encode()), *counters])


def scrambled(counters: np.ndarray) -> np.ndarray:
    """Return a random non-negative int64 for each counter, by SplitMix64 (Steele et al., 2014).

    This serves where a `generator` for each counter would be too slow.
    """
    bits = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(1)).astype(np.int64)


def default_generator(device: torch.device | None) -> torch.Generator:
    """Return the global generator that PyTorch's layers draw from on this device."""
    if device is None or device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()  # which creates the generators
    return torch.cuda.default_generators[device.index or 0]


@contextmanager
def torch_seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the `default_generator`, and restore it afterwards."""
    source = default_generator(device)
    before = source.get_state()
    source.manual_seed(int(seed))
    try:
        yield
    finally:
        source.set_state(before)


@contextmanager
def globally_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of PyTorch, NumPy and Python, and restore them afterwards."""
    with torch_seeded(seed), torch_seeded(seed, device), ExitStack() as restore:
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(random.setstate, random.getstate())
        np.random.seed(seed % 2**32)  # NumPy's global generator takes no larger seed
        random.seed(seed)
        yield


class Positions:
    """An endless random sequence of indices into a set of `size` samples, for each group.

    A group is a pair (repeat, order). The sequences are drawn in chunks, each from its own
    generator, so that any part can be read without drawing what comes before it. "uniform" sampling
    draws with replacement, and "epochs" joins random permutations of the set.
    """

    def __init__(
        self, seed: int, groups: Sequence[tuple[int, int]], name: str, size: int, sampling: Sampling
    ) -> None:
        self.seed = seed
        self.groups = groups
        self.name = name
        self.size = size
        self.sampling = sampling
        # The length of a chunk. Sampling by epochs rounds it up to a whole number of epochs.
        self.length = CHUNK if sampling == "uniform" else size * -(-CHUNK // size)
        self._last: tuple[int, np.ndarray] | None = None

    def take(self, start: int, stop: int) -> np.ndarray:
        """Return entries `start` to `stop` of every sequence, shaped (groups, stop - start)."""
        pieces = []
        first_chunk = start // self.length
        end_chunk = -(-stop // self.length)  # rounded up
        for number in range(first_chunk, end_chunk):
            offset = number * self.length
            pieces.append(self._chunk(number)[:, max(start - offset, 0) : stop - offset])
        return pieces[0].copy() if len(pieces) == 1 else np.concatenate(pieces, axis=1)

    def _chunk(self, number: int) -> np.ndarray:
        """Return the chunk with this number for all groups. The latest chunk is cached."""
        if self._last is None or self._last[0] != number:
            rngs = (generator(self.seed, r, self.name, order, number) for r, order in self.groups)
            self._last = number, np.stack([self._draw(rng) for rng in rngs])
        return self._last[1]

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.sampling == "uniform":
            return rng.integers(self.size, size=self.length)
        epochs = np.arange(self.length).reshape(-1, self.size) % self.size
        return rng.permuted(epochs, axis=1).ravel()
