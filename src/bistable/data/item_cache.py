"""Keeping the items of a `Dataset` that were read last, and reading the next ones ahead."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from bistable.data.workers import Workers

# The bytes of the items that are kept after their use, and of those that are read ahead at most.
KEPT_BYTES, AHEAD_BYTES = 2**28, 2**30
# What Python needs for an item besides its numbers.
OVERHEAD_BYTES = 1000
# The most items that a pass over many reads at a time.
CHUNK = 512

Key = TypeVar("Key")
Item = TypeVar("Item")


class ItemCache(Generic[Key, Item]):
    """Hands out items by their keys, and decodes only those that it does not hold.

    A step may go through its batch several times, and an evaluation scores a set once for each kind
    of copy. Between `open` and `close`, any workers do the decoding.

    Args:
        decode: Returns the items of a list of keys. An item must depend on its key alone.
        item_bytes: The size of one item.
        workers: The number of worker processes.
    """

    def __init__(
        self, decode: Callable[[Sequence[Key]], list[Item]], item_bytes: int, workers: int
    ) -> None:
        self.decode, self.workers = decode, workers
        self._item_bytes = item_bytes + OVERHEAD_BYTES
        self._items: OrderedDict[Key, Item] = OrderedDict()  # the least recently used comes first
        self._processes: Workers | None = None
        self._ahead = 0

    def __getstate__(self) -> dict[str, Any]:
        """Leave the items and the processes out of a copy."""
        return vars(self) | {"_items": OrderedDict(), "_processes": None}

    def open(self) -> None:
        """Start the workers, if there are any."""
        if self.workers and self._processes is None:
            self._processes = Workers(self.decode, self.workers)

    def close(self) -> None:
        """End the workers. This process then decodes the items itself."""
        processes, self._processes, self._ahead = self._processes, None, 0
        if processes:
            processes.close()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Let the workers run within the block."""
        self.open()
        try:
            yield
        finally:
            self.close()

    def get(self, keys: Sequence[Key]) -> list[Item]:
        """Return the items of these keys."""
        if self._processes and self._missing(keys):
            self._start(self._processes, keys)
            self._items |= self._processes.collect()
        # If a worker has met an error, it is raised here, just as it is without workers.
        if missing := self._missing(keys):
            self._items.update(zip(missing, self.decode(missing), strict=True))
        for key in keys:
            self._items.move_to_end(key)
        found = [self._items[key] for key in keys]
        while len(self._items) > KEPT_BYTES // self._item_bytes + self._ahead:
            self._items.popitem(last=False)
        return found

    def read_ahead(self, keys: Sequence[Key]) -> None:
        """Let any workers decode these items in the background, for a later `get`."""
        if self._processes:
            keys = keys[: AHEAD_BYTES // self._item_bytes]
            self._ahead = len(keys)
            self._start(self._processes, keys)

    def each(self, keys: Sequence[Key]) -> Iterator[Item]:
        """Yield the items of many keys, reading a few at a time."""
        size = min(CHUNK, 1 + KEPT_BYTES // self._item_bytes // 2)
        for start in range(0, len(keys), size):
            items = self.get(keys[start : start + size])
            self.read_ahead(keys[start + size : start + 2 * size])
            yield from items

    def _start(self, processes: Workers, keys: Sequence[Key]) -> None:
        """Take in what the workers were decoding, and give them the keys that are still missing."""
        self._items |= processes.collect()
        if missing := self._missing(keys):
            processes.start(missing)

    def _missing(self, keys: Sequence[Key]) -> list[Key]:
        return [key for key in dict.fromkeys(keys) if key not in self._items]
