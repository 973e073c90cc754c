"""Measure the peak memory of tensors, and find how much memory is available."""

import gc
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import psutil

if TYPE_CHECKING:
    import torch

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# For the controllers of cgroup v2 ("") and v1 ("memory"): the file that holds the limit, and the
# entry of `memory.stat` that holds the usage. It excludes the file cache, which can be evicted.
ACCOUNTS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


class PeakMemory:
    """A context manager that measures PyTorch's allocations on the CPU with its profiler.

    After the block, `peak` is the largest number of bytes that were allocated inside the block and
    held at one time.
    """

    def __enter__(self) -> Self:
        from torch.autograd.profiler import profile

        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # silences the profiler's start and stop
        self.peak = 0
        self._profile: Any = profile(profile_memory=True).__enter__()
        return self

    def restart(self) -> None:
        """Forget the peak so far. Memory that is still allocated continues to count."""
        from torch.profiler import record_function

        with record_function("[restart]"):
            pass

    def __exit__(self, *error: Any) -> None:
        self._profile.__exit__(*error)
        held = 0
        live: set[int] = set()  # the addresses of the block's allocations that are not yet freed
        events = _allocations_and_restarts(self._profile.kineto_results.experimental_event_tree())
        for event in sorted(events, key=lambda event: event.start_time_ns):
            if event.name == "[restart]":
                self.peak = held
                continue
            address, size = event.extra_fields.ptr, event.extra_fields.alloc_size
            if size > 0:
                live.add(address)
            elif address in live:  # a negative size frees memory
                live.remove(address)
            else:  # this memory was allocated before the block
                continue
            held += size
            self.peak = max(self.peak, held)
        del self._profile


class PeakGpuMemory:
    """Does for one GPU what `PeakMemory` does for the CPU, from the counts of CUDA's allocator."""

    def __init__(self, device: "torch.device") -> None:
        self.device, self.peak = device, 0

    def __enter__(self) -> Self:
        from torch import cuda

        gc.collect()  # older tensors that were freed within the block would lower the peak
        self._before = cuda.memory_allocated(self.device)
        self.restart()
        return self

    def restart(self) -> None:
        """Forget the peak so far. Memory that is still allocated continues to count."""
        from torch import cuda

        cuda.reset_peak_memory_stats(self.device)

    def __exit__(self, *error: Any) -> None:
        from torch import cuda

        self.peak = cuda.max_memory_allocated(self.device) - self._before


def _allocations_and_restarts(roots: list[Any]) -> Iterator[Any]:
    """Yield the events in the profiler's tree that allocate or free memory, or mark a restart."""
    waiting = roots[::-1]
    while waiting:
        event = waiting.pop()
        if event.name in ("[memory]", "[restart]"):
            yield event
        waiting += event.children[::-1]


def available_bytes() -> int:
    """Return the free main memory, within the limits of this process's container or batch job."""
    return min([int(psutil.virtual_memory().available), *_left_in_cgroups()])


def available_gpu_bytes(device: "torch.device") -> int:
    """Return a GPU's free memory, with what PyTorch has cached there but does not use."""
    from torch import cuda

    cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
    return cuda.mem_get_info(device)[0] + cached


def _left_in_cgroups() -> Iterator[int]:
    """Yield the bytes left under each memory limit of this process's cgroups and their parents."""
    if not MEMBERSHIP.exists():
        return
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        own_group = Path(group.lstrip("/"))
        for controller in ACCOUNTS.keys() & controllers.split(","):
            limit_file, usage_entry = ACCOUNTS[controller]
            for ancestor in (own_group, *own_group.parents):
                folder = CGROUPS / controller / ancestor
                with suppress(OSError, ValueError):  # the group is not mounted, or has no limit
                    yield int((folder / limit_file).read_text()) - _used(folder, usage_entry)


def _used(group: Path, entry: str) -> int:
    """Return the bytes that a cgroup uses, from this entry of its `memory.stat`."""
    stat = group / "memory.stat"
    lines = stat.read_text().splitlines() if stat.exists() else []
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{entry} "))
