"""Timing the steps on a GPU without waiting for it."""

from collections import deque
from typing import Any

import torch

from bistable.core import clock


class GpuTimer:
    """Times each step between two CUDA events, which mark when the GPU reaches its start and end.

    The host's clock would only show how long it takes to queue a step. The events are right whether
    the GPU lags behind the host or waits for it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        #: For each step not yet counted: its two events, and the seconds that it spent compiling.
        self._steps: deque[tuple[Any, Any, float]] = deque()

    def start(self) -> None:
        """Mark the start of a step."""
        self._start, self._paused_before = self._event(), clock.seconds_paused()

    def stop(self) -> None:
        """Mark the end of the step."""
        paused = clock.seconds_paused() - self._paused_before
        self._steps.append((self._start, self._event(), paused))

    def collect(self, wait: bool) -> float:
        """Return the seconds of the steps that the GPU has finished since the last call.

        With `wait`, it finishes all of them first.
        """
        if wait and self._steps:
            self._steps[-1][1].synchronize()
        seconds = 0.0
        while self._steps and self._steps[0][1].query():
            start, end, paused = self._steps.popleft()
            seconds += max(start.elapsed_time(end) / 1e3 - paused, 0)
        return seconds

    def _event(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event
