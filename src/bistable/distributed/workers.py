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
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import cloudpickle

from bistable.core.errors import InputError
from bistable.core.signals import STOP, Interrupted
from bistable.distributed.ranks import Seat

if TYPE_CHECKING:
    from bistable.distributed.process_group import Team

STOPPING = {signal.SIGINT, signal.SIGTERM}
_launched: list["Team"] = []


def launched_team(seat: Seat) -> "Team":
    """Return the process group of a torchrun, srun or multi-node launch, creating it once.

    The group lasts for all the jobs of the launch.
    """
    if not _launched:
        command = json.dumps(sorted(a for a in sys.argv[1:] if not a.startswith("hydra.")))
        children = _start_workers(seat, command, "") if seat.starts else []
        from bistable.distributed.process_group import Team

        _launched.append(Team(seat, command, children=children))
    return _launched[0]


@contextmanager
def team_at(seat: Seat) -> Iterator["Team | None"]:
    """Yield the process group for one job, or None if the job has a single process.

    Workers that are started here for one machine rendezvous through a file, and end with the job.
    """
    if seat.size > seat.nearby or not seat.starts:
        yield launched_team(seat)
        return
    if seat.size == 1:
        yield None
        return
    with ExitStack() as undo:
        rendezvous = str(Path(undo.enter_context(TemporaryDirectory()), "meeting"))
        children = _start_workers(seat, "", rendezvous)
        for child in children:
            undo.enter_context(child)
            undo.callback(child.kill)  # it has nothing to write, and may still be importing
        from bistable.distributed.process_group import Team

        team = Team(seat, "", rendezvous, children)
        undo.callback(team.close)
        yield team


def _start_workers(seat: Seat, purpose: str, rendezvous: str) -> list[Popen[bytes]]:
    """Start a worker process for each other local rank, and return the processes.

    They inherit a mask that blocks SIGINT and SIGTERM until they can stop between two steps.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    try:
        children = []
        for local in range(1, seat.nearby):
            own = replace(seat, rank=seat.rank + local, local=local)
            given = json.dumps([asdict(own), purpose, rendezvous])
            env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RANK": str(own.rank)}
            command = [sys.executable, "-P", "-m", __name__, given]
            children.append(Popen(command, env=env, stdin=DEVNULL))
        return children
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def follow(team: "Team") -> None:
    """Work on each job that rank 0 sends, until there are no more. Rank 0 reports any error."""
    from bistable.cli.job import running as job  # noqa: F401 (slow, so import it while rank 0 does the same)
    from bistable.distributed.process_group import from_leader

    STOP.listen()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING)
    with suppress(Interrupted):
        while kind := team.next_job():
            with suppress(Exception), team.job(kind):
                cloudpickle.loads(from_leader(None))(team)


def _main(given: str) -> None:
    """Run a worker. `given` is the JSON that `_start_workers` has put on its command line."""
    from bistable.distributed.process_group import Team

    seat, purpose, rendezvous = json.loads(given)
    try:
        follow(Team(Seat(**seat), purpose, rendezvous))
    except InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _main(sys.argv[1])
