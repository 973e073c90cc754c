"""Keeping PyTorch's threads from spinning while other programs need the cores.

Between two operations, OpenMP's threads spin for some milliseconds. On free cores that is the
quickest way to wait. On busy ones, a spinning thread uses up its turn while the thread that it
waits for has no core, and a step can take thirty times as long.

OpenMP reads its settings for this only when PyTorch is imported. But it also stops spinning
whenever it has more threads than cores, so this module gives it idle ones while the cores are
busy. The threads that compute stay as many as they were, and so no result changes.
"""

import ctypes
import os
import time
from functools import cache
from threading import Thread

import psutil
import torch

# The seconds between two looks at the cores.
INTERVAL = 0.25
# The part of a core that other programs may take from the threads before the cores count as busy.
TOLERATED = 0.25


def share_cores() -> None:
    """From now on, let PyTorch's threads spin only while there is a free core for each.

    This does nothing with one thread, or on a system other than Linux.
    """
    threads = torch.get_num_threads()
    if threads > 1 and psutil.LINUX:
        _watcher(os.getpid()).threads = threads


class Watcher(Thread):
    """Keeps idle threads until it has seen that the cores are free, and whenever they are busy.

    Args:
        threads: The number of threads that compute.
    """

    def __init__(self, threads: int) -> None:
        from joblib import cpu_count  # which knows the limit of a container

        super().__init__(daemon=True)
        self.threads, self.cores, self.limit = threads, os.sched_getaffinity(0), cpu_count()
        self.openmp = ctypes.CDLL(torch._C.__file__)  # this also finds the libraries that it uses

    def run(self) -> None:
        while hasattr(self.openmp, "GOMP_parallel"):
            owner = Thread(target=self.keep_idle_threads, daemon=True)
            owner.start()
            owner.join()
            while self.has_room():
                pass

    def keep_idle_threads(self) -> None:
        """Start idle threads, and return once the cores are free. They end with their owner."""
        trivial = self.openmp.omp_get_thread_num
        self.openmp.GOMP_parallel(trivial, None, len(self.cores) + 1, 0)
        while not self.has_room():
            pass

    def has_room(self) -> bool:
        """Wait for an interval, and return whether other programs left a core for each thread."""
        start, before = time.monotonic(), self._seconds_left_to_us()
        time.sleep(INTERVAL)
        free = (self._seconds_left_to_us() - before) / (time.monotonic() - start)
        return bool(min(free, self.limit) >= self.threads - TOLERATED)

    def _seconds_left_to_us(self) -> float:
        """Return the seconds for which the cores have been idle or have worked for this process."""
        times = psutil.cpu_times(percpu=True)
        if max(self.cores) < len(times):  # otherwise a container lists only its own cores
            times = [times[core] for core in self.cores]
        return time.process_time() + float(sum(each.idle + each.iowait for each in times))


@cache
def _watcher(process_id: int) -> Watcher:
    """Start and return the one watcher of a process. A forked process needs its own."""
    watcher = Watcher(torch.get_num_threads())
    watcher.start()
    return watcher
