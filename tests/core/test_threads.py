"""Threads stop spinning on busy cores. The load is made up, and nothing is timed."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from bistable.core import threads
from tests.support import replicas

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only Linux is watched")

COUNTING = """
import queue, resource, time
import psutil, torch
from bistable.core import threads

asked, answers = queue.Queue(), queue.Queue()
def has_room(watcher):
    asked.put(None)
    return answers.get()
def tell(room):
    answers.put(room)
    asked.get()
def settle(count):
    while psutil.Process().num_threads() != count:
        time.sleep(0.01)

threads.Watcher.has_room = has_room
torch.set_num_threads(2)
values = torch.rand(2**18)
total = values.sum()
import joblib
alone = psutil.Process().num_threads()
threads.share_cores()
asked.get()
busy = psutil.Process().num_threads()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(300):
        assert values.sum() == total and sum(range(3000))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before > 200, "they still spin"
    tell(True)
    settle(alone + 1)  # only the watcher is left
    tell(False)
    settle(busy)
assert torch.get_num_threads() == 2
"""


@pytest.mark.slow
def test_threads_sleep_after_each_operation_while_the_cores_are_busy():
    subprocess.run([sys.executable, "-c", COUNTING], check=True, timeout=300)


@pytest.mark.parametrize(
    ("others", "limit", "has_room"),
    [
        ([0, 0, 0, 0], 3, True),
        ([0.1, 0, 1, 1], 3, True),
        ([0.5, 0, 1, 0], 3, False),
        ([1, 1, 1, 0], 3, False),
        ([0, 0, 0, 0], 1, False),
    ],
)
def test_two_threads_need_two_free_cores_of_their_own(monkeypatch, others, limit, has_room):
    """This process may use cores 0 to 2, and takes all that `others` leave of the first two."""
    watcher = threads.Watcher(2)
    watcher.cores, watcher.limit = {0, 1, 2}, limit
    clock = SimpleNamespace(now=100.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    clock.process_time = lambda: clock.now * (2 - sum(others[:2]))
    idle = [0, 0, 1 - others[2], 1 - others[3]]
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(
        psutil,
        "cpu_times",
        lambda percpu: [SimpleNamespace(idle=clock.now * part, iowait=0) for part in idle],
    )
    assert watcher.has_room() == has_room


def test_building_the_data_starts_the_watcher_unless_there_is_one_thread(monkeypatch):
    watchers = {}
    monkeypatch.setattr(threads, "_watcher", lambda id: watchers.setdefault(id, SimpleNamespace()))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    replicas()
    assert not watchers
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    replicas()
    assert watchers[os.getpid()].threads == 3
