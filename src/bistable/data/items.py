"""The samples of a torch `Dataset`, read when a batch asks for them."""

import hashlib
import random
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from bistable.core.errors import InputError
from bistable.core.randomness import globally_seeded
from bistable.data.duplicates import row_key
from bistable.data.entries import FIXED, Entries, entries
from bistable.data.grouping import named_like_an_id

# The number of items that are read repeatedly, to see which of their entries are random.
PROBES = 8
# The number of items that a fingerprint covers, unless all have been read.
HASHED = 1000


class Survey(NamedTuple):
    """For each item: its input's hash, whether that is finite, and its entries named like ids."""

    keys: list[bytes]
    finite: np.ndarray
    ids: dict[str, np.ndarray]


class Items:
    """A `Dataset` that can be indexed like an array of inputs.

    The global generators are seeded before each item is read. So an item depends only on its row
    and on a seed, even if the dataset has random transforms.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.name = dataset, type(dataset).__name__
        if not len(dataset):
            raise InputError(f"{self.name} is empty. Check where it reads its samples from.")
        with globally_seeded(0, torch.device("cpu")):
            self._first_item, self.aliases = entries(self._read_item(0, 0), f"{self.name}[0]")
        #: What was noted about every item, if all have been read.
        self.survey: Survey | None = None
        #: The names of the entries that are read anew for each batch.
        self.lazy = [name for name in self._first_item if name not in FIXED]
        inputs, rows = self._first_item["inputs"], self._evenly_spaced(PROBES)
        self.shape, self.dtype = (len(dataset), *inputs.shape), inputs.dtype
        self.nbytes = len(dataset) * inputs.nbytes
        # Read some items twice under the same seeds, and once under other seeds.
        first, again, other = (list(self._items(rows, rows + shift)) for shift in (0, 0, 1))
        if not _equal(first, again, self.lazy):
            raise InputError(
                f"{self.name} gives another input each time, even under one seed. Draw from the "
                "global generators of torch, numpy.random or random, and keep none of your own."
            )
        if not _equal(first, other, self._first_item.keys() - self.lazy):
            raise InputError(
                f"{self.name} gives a sample another target or group each time. Keep those fixed: "
                "plant wrong labels with data.noise, and give a random target another name."
            )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        """Return the inputs of `rows` as evaluations see them: each seeded by its row number."""
        chosen = np.asarray(range(len(self))[rows] if isinstance(rows, slice) else rows)
        inputs = self.read(chosen.ravel(), chosen.ravel())["inputs"]
        return inputs.reshape(*chosen.shape, *self.shape[1:])

    def read(self, rows: np.ndarray, seeds: np.ndarray) -> Entries:
        """Return the `lazy` entries of `rows`, each read under its seed and stacked along axis 0.

        A pair of row and seed that occurs several times is read once.
        """
        distinct, inverse = np.unique(np.stack([rows, seeds]), axis=1, return_inverse=True)
        template = {name: self._first_item[name] for name in self.lazy}
        arrays = {
            name: np.empty((distinct.shape[1], *v.shape), v.dtype) for name, v in template.items()
        }
        for i, item in enumerate(self._items(*distinct)):
            for name, array in arrays.items():
                array[i] = item[name]
        return {name: array[inverse.ravel()] for name, array in arrays.items()}

    def fixed(self) -> Entries:
        """Return the targets, groups and documents of all items.

        This reads every item, so it also sets `survey`, and a `digest` that covers all of them.
        """
        digest, rows = hashlib.sha256(), range(len(self))
        columns: dict[str, list[np.ndarray]] = {
            name: [] for name in FIXED if name in self._first_item
        }
        keys, finite, ids = [], [], []
        for item, given in self._items_as_given(rows, rows):
            digest.update(self._bytes(item))
            for name, values in columns.items():
                values.append(item[name])
            keys.append(row_key(item["inputs"]))
            finite.append(np.isfinite(item["inputs"]).all())
            ids.append(_ids_in(given))
        self.digest = digest.digest()
        named = {name: np.array([each.get(name, "") for each in ids]) for name in ids[0]}
        self.survey = Survey(keys, np.array(finite), named)
        return {name: np.stack(values) for name, values in columns.items()}

    @cached_property
    def digest(self) -> bytes:
        """A hash of up to `HASHED` evenly spaced items."""
        digest, rows = hashlib.sha256(), self._evenly_spaced(HASHED)
        for item in self._items(rows, rows):
            digest.update(self._bytes(item))
        return digest.digest()

    def _bytes(self, item: Entries) -> bytes:
        return b"".join(item[name].tobytes() for name in self.lazy)

    def _items(self, rows: Iterable[int], seeds: Iterable[int]) -> Iterator[Entries]:
        return (item for item, _ in self._items_as_given(rows, seeds))

    def _items_as_given(
        self, rows: Iterable[int], seeds: Iterable[int]
    ) -> Iterator[tuple[Entries, Any]]:
        """Yield each item's named arrays, and the item as the dataset returned it."""
        with globally_seeded(0, torch.device("cpu")):
            for row, seed in zip(rows, seeds, strict=True):
                given = self._read_item(int(row), int(seed))
                item, _ = entries(given, f"{self.name}[{row}]")
                if self._layout(item) != self._layout(self._first_item):
                    raise InputError(
                        f"{self.name}[{row}] has {self._describe(item)}, and the first item "
                        f"{self._describe(self._first_item)}. Resize or pad all alike."
                    )
                yield item, given

    def _read_item(self, row: int, seed: int) -> Any:
        """Seed the global generators, and return the dataset's item as it is."""
        mixed = (seed * 0x9E3779B1 + 1) % 2**32  # scrambled, to differ from dropout's seeds
        torch.default_generator.manual_seed(mixed)
        np.random.seed(mixed)
        random.seed(mixed)
        return self.dataset[row]

    def _layout(self, item: Entries) -> dict[str, Any]:
        """Return what all items must agree in: each entry's shape, and each lazy entry's type."""
        return {name: (v.shape, name in self.lazy and v.dtype.str) for name, v in item.items()}

    def _describe(self, item: Entries) -> str:
        return ", ".join(
            f"{name} of shape {v.shape} and type {v.dtype}" for name, v in item.items()
        )

    def _evenly_spaced(self, count: int) -> np.ndarray:
        """Return up to `count` rows, evenly spaced over the dataset."""
        return np.unique(np.linspace(0, len(self.dataset) - 1, count).astype(int))


def _ids_in(item: Any) -> dict[str, str]:
    """Return a dictionary's single values whose names are like `patient` or `scan_id`, as text."""
    if not isinstance(item, Mapping):
        return {}
    named = {str(name): value for name, value in item.items() if named_like_an_id(str(name))}
    return {
        name: str(value.item() if hasattr(value, "item") else value)
        for name, value in named.items()
        if isinstance(value, str | int) or getattr(value, "ndim", None) == 0
    }


def _equal(some: list[Entries], others: list[Entries], names: Iterable[str]) -> bool:
    """Return whether two lists of items agree bit for bit in the entries `names`."""
    pairs = list(zip(some, others, strict=True))
    return all(a[name].tobytes() == b[name].tobytes() for name in names for a, b in pairs)
