"""Hold the process to some of its cores, where the system allows that."""

import os

PINS = hasattr(os, "sched_setaffinity")
AVAILABLE = sorted(os.sched_getaffinity(0)) if PINS else list(range(os.cpu_count() or 1))


def use(count: int) -> None:
    """It holds for the calling thread, and for the threads that it starts from now on."""
    if PINS:
        os.sched_setaffinity(0, AVAILABLE[-count:])
