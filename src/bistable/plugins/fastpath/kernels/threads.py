"""Run a kernel for every replica, on as many threads as PyTorch may use."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, lru_cache
from threading import get_ident
from typing import Any, TypeVar

import torch

from bistable.plugins.fastpath.kernels.compiling import kernel

Workspace = TypeVar("Workspace")


def for_replicas(
    name: str,
    count: int,
    arguments: Callable[[int, Workspace], tuple[Any, ...]],
    make_workspace: Callable[..., Workspace],
    shapes: tuple[Any, ...],
) -> None:
    """Call the kernel `name` once for each of `count` replicas, in parallel.

    One thread computes a replica from start to end, so no result depends on which thread takes it.

    Args:
        name: The kernel, as "module.function".
        count: The number of replicas.
        arguments: Returns the kernel's arguments, given a replica's index and a workspace.
        make_workspace: Allocates one thread's workspace.
        shapes: The arguments of `make_workspace`, which must be hashable.
    """
    n_threads = min(count, torch.get_num_threads())
    workspaces = cached_workspaces(make_workspace, shapes, n_threads, get_ident())
    function = kernel(name, arguments(0, workspaces[0]))
    if n_threads == 1:
        for replica in range(count):
            function(*arguments(replica, workspaces[0]))
        return
    queues = [
        deque(range(i * count // n_threads, (i + 1) * count // n_threads)) for i in range(n_threads)
    ]

    def work(i: int) -> None:
        """Run thread i's own replicas, and then those that other threads have not started.

        Its own are consecutive, because consecutive replicas may share their batches.
        """
        for take in (queues[i].popleft, *(queue.pop for queue in queues)):
            while (replica := _next_or_none(take)) is not None:
                function(*arguments(replica, workspaces[i]))

    futures = [_executor().submit(work, i) for i in range(1, n_threads)]
    try:
        work(0)
    finally:
        wait(futures)
    for future in futures:
        future.result()


def _next_or_none(take: Callable[[], int]) -> int | None:
    """Pop a replica from a queue with `take`, or return None if the queue is empty."""
    try:
        return take()
    except IndexError:
        return None


@lru_cache(maxsize=2)
def cached_workspaces(
    make: Callable[..., Any], shapes: tuple[Any, ...], count: int, caller: int
) -> list[Any]:
    """Return `count` workspaces, each from `make(*shapes)`.

    They are cached from step to step, since allocating them takes as long as a short inner loop.
    `caller` is the calling thread's id, so that concurrent callers never share a workspace.
    """
    return [make(*shapes) for _ in range(count)]


@cache
def _executor() -> ThreadPoolExecutor:
    """Return the process's thread pool, which starts threads only as they are needed."""
    return ThreadPoolExecutor(1024, "bistable")


# A forked child has none of its parent's threads, so it needs a new pool.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)
