"""The samples of a torch `Dataset`, read when a batch asks for them."""

import hashlib
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from bistable.core.errors import InputError
from bistable.core.randomness import globally_seeded
from bistable.data.duplicates import row_key
from bistable.data.entries import FIXED, Entries, entries
from bistable.data.grouping import named_like_an_id
from bistable.data.item_cache import ItemCache

# The number of items that are read repeatedly, to see which of their entries are random.
PROBES = 8
# The number of items that a fingerprint covers, unless all have been read.
HASHED = 1000
# The number of draws that tell whether a set is random. They find a transform that changes one item
# in fifty with a probability of 99%.
DRAWS = 256

#: An item's row, its seed, and whether it is read for scoring, and so from any plain dataset.
Key = tuple[int, int, bool]


class Item(NamedTuple):
    """An item's named arrays, and its entries that are named like ids."""

    entries: Entries
    ids: dict[str, str]


class Survey(NamedTuple):
    """For each item: its input's hash, whether that is finite, and its entries named like ids."""

    keys: list[bytes]
    finite: np.ndarray
    ids: dict[str, np.ndarray]


class Items:
    """A `Dataset` that can be indexed like an array of inputs.

    The global generators are seeded before each item is read. So an item depends only on its row
    and on a seed, even if the dataset has random transforms.

    Args:
        dataset: A map-style dataset.
        plain: The same samples without random transforms, which are scored in its place.
        workers: The number of processes that decode items.
        name: What messages call the dataset. The default is the name of its class.
        ids: What messages call each item. The default is like "MyDataset[3]".
    """

    def __init__(
        self,
        dataset: Any,
        plain: Any = None,
        workers: int = 0,
        name: str | None = None,
        ids: Sequence[str] | None = None,
    ) -> None:
        self.dataset, self.plain, self.ids = dataset, plain, ids
        self.name = name or type(dataset).__name__
        if not len(dataset):
            raise InputError(f"{self.name} is empty. Check where it reads its samples from.")
        with _as_in_a_worker():
            self._first_item, self.aliases = entries(self._read_item(0, 0, False), self._id(0))
        #: What was noted about every item, if all have been read.
        self.survey: Survey | None = None
        #: Whether each row is of a set that is random even when it is scored, once that is known.
        self.random: np.ndarray | None = None
        #: Whether such rows may be scored, as in the runs of earlier releases.
        self.earlier_rules = False
        #: The names of the entries that are read anew for each batch.
        self.lazy = [name for name in self._first_item if name not in FIXED]
        inputs, rows = self._first_item["inputs"], self._evenly_spaced(PROBES)
        self.shape, self.dtype = (len(dataset), *inputs.shape), inputs.dtype
        self.nbytes = len(dataset) * inputs.nbytes
        item_bytes = sum(value.nbytes for value in self._first_item.values())
        self.cache = ItemCache(self._decode, item_bytes, workers)
        # Read some items twice under the same seeds, and once under other seeds.
        first, again, other = (self._decode(self.keys(rows, rows + shift)) for shift in (0, 0, 1))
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
        """Return the inputs of `rows` as evaluations see them."""
        chosen = np.asarray(range(len(self))[rows] if isinstance(rows, slice) else rows)
        return self.read(chosen.ravel())["inputs"].reshape(*chosen.shape, *self.shape[1:])

    def keys(self, rows: np.ndarray, seeds: np.ndarray | None = None) -> list[Key]:
        """Return the keys of `rows` under `seeds`, which has the same shape.

        Without seeds, they are as evaluations see them: plain, and each seeded by its row number.
        """
        is_scored = seeds is None
        pairs = zip(rows.flat, (rows if seeds is None else seeds).flat, strict=True)
        return [(int(row), int(seed), is_scored) for row, seed in pairs]

    def read(self, rows: np.ndarray, seeds: np.ndarray | None = None) -> Entries:
        """Return the `lazy` entries of these rows, stacked. See `keys` for `seeds`."""
        items = self.cache.get(self.keys(rows, seeds))
        template = {name: self._first_item[name] for name in self.lazy}
        arrays = {name: np.empty((len(items), *v.shape), v.dtype) for name, v in template.items()}
        for i, item in enumerate(items):
            for name, array in arrays.items():
                array[i] = item.entries[name]
        return arrays

    def fixed(self, roles: np.ndarray | None = None) -> Entries:
        """Return the targets, groups and documents of all items.

        This reads every item, since an attribute like `targets` knows nothing of a `Subset` or a
        target transform. So it also sets `survey`, and a `digest` that covers all of them.

        Args:
            roles: Each row's role, if the dataset joins several sets, with the training set first.
        """
        digest, rows = hashlib.sha256(), np.arange(len(self))
        columns: dict[str, list[np.ndarray]] = {
            name: [] for name in FIXED if name in self._first_item
        }
        keys, finite, ids = [], [], []
        with self.cache.opened():
            for item, item_ids in self.cache.each(self.keys(rows)):
                digest.update(self._bytes(item))
                for name, values in columns.items():
                    values.append(item[name])
                keys.append(row_key(item["inputs"]))
                finite.append(np.isfinite(item["inputs"]).all())
                ids.append(item_ids)
            if self.plain is not None:
                rows = rows if roles is None else rows[roles == roles[0]]
                for row, (item, _) in enumerate(self.cache.each(self.keys(rows, rows))):
                    digest.update(self._bytes(item))
                    self._require_same(row, item, {name: v[row] for name, v in columns.items()})
        if roles is not None and "targets" in columns:
            self._require_one_kind(columns["targets"], roles)
        self.digest = digest.digest()
        named = {name: np.array([each.get(name, "") for each in ids]) for name in ids[0]}
        self.survey = Survey(keys, np.array(finite), named)
        return {name: np.stack(values) for name, values in columns.items()}

    def _require_same(self, row: int, item: Entries, plain: Entries) -> None:
        """Raise InputError unless an item has the same `FIXED` entries as its plain version."""
        for name, value in plain.items():
            if not np.array_equal(item[name], value):
                raise InputError(
                    f"{self._id(row)} has the {name} {item[name]}, but {value} in the plain set. "
                    "Give as data.plain the same samples in the same order, with the same labels."
                )

    def _require_one_kind(self, targets: list[np.ndarray], roles: np.ndarray) -> None:
        """Raise InputError if the sets' targets differ in kind, as floats and classes do."""
        kinds = {"f": "a float", "U": "a text"}
        firsts = np.unique(roles, return_index=True)[1]
        found = [kinds.get(targets[row].dtype.kind, "a whole number") for row in firsts]
        for row, kind in zip(firsts, found, strict=True):
            if kind != found[0]:
                raise InputError(
                    f"The target of {self._id(row)} is {kind}, and that of {self._id(0)} "
                    f"{found[0]}. Label all sets alike."
                )

    def are_random(self, rows: np.ndarray) -> bool:
        """Return whether another seed changes any of `DRAWS` of these items, as scored."""
        chosen = np.resize(np.random.default_rng(0).permutation(rows), DRAWS)
        usual = self.keys(chosen)
        reseeded = [(row, len(self) + i, True) for i, (row, _, _) in enumerate(usual)]
        for start in range(0, DRAWS, PROBES):
            some, others = (self.cache.get(k[start : start + PROBES]) for k in (usual, reseeded))
            if not _equal(some, others, self.lazy):
                return True
        return False

    @cached_property
    def digest(self) -> bytes:
        """A hash of up to `HASHED` evenly spaced items."""
        digest = hashlib.sha256()
        for item in self.cache.each(self.keys(self._evenly_spaced(HASHED))):
            digest.update(self._bytes(item.entries))
        return digest.digest()

    def _bytes(self, item: Entries) -> bytes:
        return b"".join(item[name].tobytes() for name in self.lazy)

    def _id(self, row: int) -> str:
        return f"{self.name}[{row}]" if self.ids is None else self.ids[row]

    def _decode(self, keys: Sequence[Key]) -> list[Item]:
        """Read these items from the dataset, and check that they are like the first."""
        items = []
        with _as_in_a_worker():
            for row, seed, is_scored in keys:
                given = self._read_item(row, seed, is_scored)
                item, _ = entries(given, self._id(row))
                if self._layout(item) != self._layout(self._first_item):
                    raise InputError(
                        f"{self._id(row)} has {self._describe(item)}, and the first item "
                        f"{self._describe(self._first_item)}. Resize or pad all alike."
                    )
                items.append(Item(item, _ids_in(given)))
        return items

    def _read_item(self, row: int, seed: int, is_scored: bool) -> Any:
        """Seed the global generators, and return the dataset's item as it is."""
        mixed = (seed * 0x9E3779B1 + 1) % 2**32  # scrambled, to differ from dropout's seeds
        torch.default_generator.manual_seed(mixed)
        np.random.seed(mixed)
        random.seed(mixed)
        return (self.plain if is_scored and self.plain is not None else self.dataset)[row]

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


@contextmanager
def _as_in_a_worker() -> Iterator[None]:
    """Compute with one thread, so that sums round as in a worker, and restore the generators."""
    threads = torch.get_num_threads()
    try:
        if threads > 1:
            torch.set_num_threads(1)
        with globally_seeded(0, torch.device("cpu")):
            yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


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


def _equal(some: list[Item], others: list[Item], names: Iterable[str]) -> bool:
    """Return whether two lists of items agree bit for bit in the entries `names`."""
    pairs = [(a.entries, b.entries) for a, b in zip(some, others, strict=True)]
    return all(a[name].tobytes() == b[name].tobytes() for name in names for a, b in pairs)
