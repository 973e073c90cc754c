"""How a launch ends: the report, a short table, and the exit code."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from bistable.cli.command import continuing_command
from bistable.cli.launch import Failure
from bistable.cli.progress import console
from bistable.runs.files import in_use
from bistable.runs.stopping import STOP, STOP_FILE
from bistable.runs.summary import Summary


def fail(message: str, code: int = 1) -> NoReturn:
    console(stderr=True).print(f"Error: {message}", style="red")
    sys.exit(code)


def conclude(
    folder: Path, jobs: list[str], failures: dict[str, Failure], diverging_fails: bool = True
) -> None:
    """A run on its own is the one job ""."""
    sweep = jobs != [""]
    summaries = {name: Summary.read(folder / name) for name in jobs if name not in failures}
    statuses = {name: summary and summary.status for name, summary in summaries.items()}
    unfinished = any(status not in ("finished", "diverged") for status in statuses.values())
    (folder / STOP_FILE).unlink(missing_ok=True)
    if unfinished:
        command = continuing_command(folder, sweep)
        console(stderr=True).print(f"Interrupted. To continue, run:\n  {command}")
        sys.exit(128 + (STOP.signal or signal.SIGTERM))
    if not statuses and len(set(failures.values())) == 1:
        [failure] = set(failures.values())
        message = failure.message
        if failure.passing and any(folder.rglob("last.ckpt")):
            message += f" To continue, run:\n  {continuing_command(folder, sweep)}"
        fail(message)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if statuses:
        from bistable.cli.results import present

        present(folder, [summary for summary in summaries.values() if summary])
    advice = "every repeat diverged. Lower inner.lr or outer.lr."
    errors = {name: failure.message for name, failure in failures.items()}
    if diverging_fails:
        errors |= {name: advice for name, status in statuses.items() if status == "diverged"}
    lines = [f"{name}: {message}" if sweep else message for name, message in errors.items()]
    if lines:
        heading = f"{len(lines)} of {len(jobs)} jobs failed.\n  " if sweep else ""
        fail(heading + "\n  ".join(lines))


def remove_if_unused(folder: Path) -> None:
    """Hydra makes a run's folder before the input can be refused."""
    with suppress(OSError):
        if {path.name for path in folder.iterdir()} <= {".lock"} and not in_use(folder):
            (folder / ".lock").unlink(missing_ok=True)
            folder.rmdir()
