"""The worker processes of a job that runs on several devices or machines.

Rank 0 runs the command and sends each job to the workers. This module starts the local workers, and
is also their entry point.
"""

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
from typing import TYPE_CHECKING

import cloudpickle

from bistable.core.errors import InputError
from bistable.core.signals import STOP, Interrupted
from bistable.distributed.ranks import Ranks

if TYPE_CHECKING:
    from bistable.distributed.process_group import ProcessGroup

STOPPING = {signal.SIGINT, signal.SIGTERM}
# The module of the function that rank 0 sends. It takes seconds to import, so a worker imports it
# while rank 0 does the same, and not when the first job arrives.
JOB_MODULE = "bistable.cli.job.running"
_launched: list["ProcessGroup"] = []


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
def process_group_for_job(ranks: Ranks) -> Iterator["ProcessGroup | None"]:
    """Yield the process group for one job, or None if the job has a single process.

    Workers that are started here for one machine rendezvous through a file, and end with the job.
    """
    if ranks.world_size > ranks.local_world_size or not ranks.starts_workers:
        yield launched_process_group(ranks)
        return
    if ranks.world_size == 1:
        yield None
        return
    with ExitStack() as undo:
        rendezvous = str(Path(undo.enter_context(TemporaryDirectory()), "meeting"))
        children = _start_workers(ranks, "", rendezvous)
        for child in children:
            undo.enter_context(child)
            undo.callback(child.kill)  # it has nothing to write, and may still be importing
        from bistable.distributed.process_group import ProcessGroup

        process_group = ProcessGroup(ranks, "", rendezvous, children)
        undo.callback(process_group.close)
        yield process_group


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


def run_worker(process_group: "ProcessGroup") -> None:
    """Work on each job that rank 0 sends, until there are no more. Rank 0 reports any error."""
    from bistable.distributed.process_group import broadcast

    import_module(JOB_MODULE)
    STOP.listen()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING)
    with suppress(Interrupted):
        while kind := process_group.next_job():
            with suppress(Exception), process_group.job(kind):
                cloudpickle.loads(broadcast(None))(process_group)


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
