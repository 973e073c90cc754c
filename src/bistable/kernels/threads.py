"""Run a kernel for every replica, on as many threads as PyTorch may use."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import torch

from bistable.kernels.compiling import kernel

Room = TypeVar("Room")


def for_replicas(
    name: str,
    count: int,
    arguments: Callable[[int, Room], tuple[Any, ...]],
    make_room: Callable[[], Room],
) -> None:
    """Call the kernel with `arguments(replica, room)`. Each thread has its own room.

    A replica is one thread's work from start to end, so no result depends on who takes it.
    """
    rooms = [make_room() for _ in range(min(count, torch.get_num_threads()))]
    function, replicas = kernel(name, arguments(0, rooms[0])), iter(range(count))

    def work(room: Room) -> None:
        for replica in replicas:
            function(*arguments(replica, room))

    if len(rooms) == 1:
        return work(rooms[0])
    helpers = [_executor().submit(work, room) for room in rooms[1:]]
    try:
        work(rooms[0])
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "bistable")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)
