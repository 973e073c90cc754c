"""The worker processes of a job that runs on several devices or machines.

Rank 0 runs the command and sends each job to the workers. This module starts the local workers, and
is also their entry point.
"""

import atexit
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import cloudpickle

from bistable.core.errors import InputError
from bistable.core.imports import collect_garbage, import_lightning, without_collecting
from bistable.core.signals import STOP, Interrupted
from bistable.distributed.ranks import Ranks

if TYPE_CHECKING:
    from bistable.distributed.process_group import ProcessGroup

STOPPING = {signal.SIGINT, signal.SIGTERM}
# The module of the function that rank 0 sends. It takes seconds to import, so a worker imports it
# while rank 0 does the same, and not when the first job arrives.
JOB_MODULE = "bistable.cli.job.running"
_launched: list["ProcessGroup"] = []
# The local workers that wait for another job, by what they were started for, and how to end them.
_kept: dict[str, "ProcessGroup"] = {}
_cleanup = ExitStack()


def launched_process_group(ranks: Ranks) -> "ProcessGroup":
    """Return the process group of a torchrun, srun or multi-node launch, creating it once.

    The group lasts for all the jobs of the launch.
    """
    if not _launched:
        command = json.dumps(sorted(a for a in sys.argv[1:] if not a.startswith("hydra.")))
        children = _start_workers(ranks, command, "") if ranks.starts_workers else []
        from bistable.distributed.process_group import ProcessGroup

        _launched.append(ProcessGroup(ranks, command, children=children))
    return _launched[0]


@contextmanager
def process_group_for_job(ranks: Ranks, environment: object) -> Iterator["ProcessGroup | None"]:
    """Yield the process group for one job, or None if the job has a single process.

    Workers that are started here for one machine take the following jobs too, until `stop_workers`
    is called or this process ends. They are replaced after a job that has failed, and for a job
    with other ranks, another working directory or another `environment`.
    """
    if ranks.world_size > ranks.local_world_size or not ranks.starts_workers:
        yield launched_process_group(ranks)
        return
    if ranks.world_size == 1:
        yield None
        return
    needs = repr((ranks, Path.cwd(), environment))
    try:
        if needs not in _kept or any(child.poll() is not None for child in _kept[needs].children):
            stop_workers()
            _kept[needs] = _local_process_group(ranks)
        yield _kept[needs]
    except BaseException:
        stop_workers()
        raise


def _local_process_group(ranks: Ranks) -> "ProcessGroup":
    """Start this machine's workers, and return their group, which meets through a file."""
    rendezvous = str(Path(_cleanup.enter_context(TemporaryDirectory()), "meeting"))
    children = _start_workers(ranks, "", rendezvous)
    for child in children:
        _cleanup.enter_context(child)
        _cleanup.callback(child.kill)  # it has nothing to write, and may still be importing
    from bistable.distributed.process_group import ProcessGroup

    process_group = ProcessGroup(ranks, "", rendezvous, children)
    _cleanup.callback(process_group.close)
    atexit.register(stop_workers)  # now, so that it runs before the temporary folder is removed
    _cleanup.callback(atexit.unregister, stop_workers)
    return process_group


def stop_workers() -> None:
    """End the workers that `process_group_for_job` has kept for further jobs."""
    _kept.clear()
    _cleanup.close()


def _start_workers(ranks: Ranks, purpose: str, rendezvous: str) -> list[Popen[bytes]]:
    """Start a worker process for each other local rank, and return the processes.

    They inherit a mask that blocks SIGINT and SIGTERM until they can stop between two steps.
    """
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    try:
        children = []
        for local in range(1, ranks.local_world_size):
            worker = replace(ranks, rank=ranks.rank + local, local_rank=local)
            argument = json.dumps([asdict(worker), purpose, rendezvous])
            env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RANK": str(worker.rank)}
            command = [sys.executable, "-P", "-m", __name__, argument]
            children.append(Popen(command, env=env, stdin=DEVNULL))
        return children
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def import_job_module() -> Any:
    """Import and return the module that runs jobs, and with it PyTorch and Lightning."""
    with without_collecting():
        import_lightning()
        import_module("torch._dynamo")  # which PyTorch's optimizers import at their first use
        return import_module(JOB_MODULE)


def run_worker(process_group: "ProcessGroup") -> None:
    """Work on each job that rank 0 sends, until there are no more. Rank 0 reports any error."""
    from bistable.distributed.process_group import broadcast

    import_job_module()
    STOP.listen()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING)
    with suppress(Interrupted):
        while kind := process_group.next_job():
            with suppress(Exception), process_group.job(kind):
                cloudpickle.loads(broadcast(None))(process_group)
            collect_garbage()  # before rank 0 measures the memory for the next one


def _main(argument: str) -> None:
    """Run a worker. `argument` is the JSON that `_start_workers` has put on its command line."""
    from bistable.distributed.process_group import ProcessGroup

    ranks, purpose, rendezvous = json.loads(argument)
    try:
        run_worker(ProcessGroup(Ranks(**ranks), purpose, rendezvous))
    except InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _main(sys.argv[1])
