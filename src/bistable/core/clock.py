"""A clock that stands still while code compiles, so that timings compare solvers alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_seconds_paused = 0.0


def now() -> float:
    """Return the time in seconds, not counting pauses. Only differences are meaningful."""
    return time.perf_counter() - _seconds_paused


def seconds_paused() -> float:
    """Return the length of all pauses so far."""
    return _seconds_paused


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clock for the duration of the block."""
    global _seconds_paused
    before = now()
    try:
        yield
    finally:
        _seconds_paused = time.perf_counter() - before
