"""The processes that help the one that runs the command. It sends them each job."""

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
from bistable.runs.stopping import STOP, Interrupted
from bistable.training.seats import Seat

if TYPE_CHECKING:
    from bistable.training.team import Team

STOPPING = {signal.SIGINT, signal.SIGTERM}
_launched: list["Team"] = []


def launched_team(seat: Seat) -> "Team":
    """That of a launch by torchrun or srun, or on several machines. It lasts for all its jobs."""
    if not _launched:
        command = json.dumps(sorted(a for a in sys.argv[1:] if not a.startswith("hydra.")))
        children = _start(seat, command, "") if seat.starts else []
        from bistable.training.team import Team

        _launched.append(Team(seat, command, children=children))
    return _launched[0]


@contextmanager
def team_at(seat: Seat) -> Iterator["Team | None"]:
    """For one job. Processes that are started here meet in a file, and end with the job."""
    if seat.size > seat.nearby or not seat.starts:
        yield launched_team(seat)
        return
    if seat.size == 1:
        yield None
        return
    with ExitStack() as undo:
        meeting = str(Path(undo.enter_context(TemporaryDirectory()), "meeting"))
        children = _start(seat, "", meeting)
        for child in children:
            undo.enter_context(child)
            undo.callback(child.kill)  # it has nothing to write, and may still be importing
        from bistable.training.team import Team

        team = Team(seat, "", meeting, children)
        undo.callback(team.close)
        yield team


def _start(seat: Seat, purpose: str, meeting: str) -> list[Popen[bytes]]:
    """They inherit a mask that holds signals back until they can stop between two steps."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    try:
        children = []
        for local in range(1, seat.nearby):
            own = replace(seat, rank=seat.rank + local, local=local)
            given = json.dumps([asdict(own), purpose, meeting])
            env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RANK": str(own.rank)}
            command = [sys.executable, "-P", "-m", __name__, given]
            children.append(Popen(command, env=env, stdin=DEVNULL))
        return children
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def follow(team: "Team") -> None:
    """Take part in every job of the leader, which also reports what goes wrong in one."""
    from bistable.cli import job  # noqa: F401 (slow, and so done while the leader does it too)
    from bistable.training.team import from_leader

    STOP.listen()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING)
    with suppress(Interrupted):
        while kind := team.next_job():
            with suppress(Exception), team.job(kind):
                cloudpickle.loads(from_leader(None))(team)


def _main(given: str) -> None:
    from bistable.training.team import Team

    seat, purpose, meeting = json.loads(given)
    try:
        follow(Team(Seat(**seat), purpose, meeting))
    except InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _main(sys.argv[1])
