"""Which GPU each of Slurm's tasks gets, with two threads in place of the tasks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import local
from types import SimpleNamespace

import pytest
import torch

from bistable import InputError
from bistable.distributed.process_group import ProcessGroup
from bistable.distributed.ranks import Ranks
from tests.support import mentions


@pytest.fixture
def start_tasks(monkeypatch, tmp_path):
    """Starts a job in a task for each list of visible GPUs. Returns each one's GPU or error."""
    task = local()
    monkeypatch.setenv("SLURM_PROCID", "0")
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(task.gpus))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=task.gpus[i])
    )
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_: None)

    def start(*visible):
        count, file = len(visible), str(tmp_path / "rendezvous")
        groups = [ProcessGroup(Ranks(r, count, r, count), "", file) for r in range(count)]

        def run(group, gpus):
            task.gpus = gpus
            try:
                with group.job(device := group.gpu(0)):
                    return gpus[device.index]
            except InputError as error:
                return str(error)

        with closing(groups[0]), closing(groups[1]), ThreadPoolExecutor(count) as threads:
            return list(threads.map(run, groups, visible))

    return start


@pytest.mark.parametrize("visible", [("a", "b"), ("ab", "ab")])
def test_each_task_gets_its_own_gpu(start_tasks, visible):
    assert start_tasks(*visible) == ["a", "b"]


def test_tasks_that_see_the_same_single_gpu_are_refused(start_tasks):
    assert all(
        mentions(error, "2 processes", "GPU", "--gpus-per-task") for error in start_tasks("a", "a")
    )
