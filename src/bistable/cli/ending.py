"""How a launch ends: the report, a short table, and the exit code."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from bistable.cli.command import continuing_command
from bistable.cli.progress import console
from bistable.runs.files import in_use, read_json
from bistable.runs.identity import SUMMARY
from bistable.runs.stopping import STOP, STOP_FILE


def fail(message: str, code: int = 1) -> NoReturn:
    console(stderr=True).print(f"Error: {message}", style="red")
    sys.exit(code)


def conclude(folder: Path, jobs: list[str], errors: dict[str, str]) -> None:
    """`errors` has the message of each job that failed. A run on its own is the one job ""."""
    sweep = jobs != [""]
    statuses = {
        name: read_json(folder / name / SUMMARY).get("status")
        for name in jobs
        if name not in errors
    }
    unfinished = any(status not in ("finished", "diverged") for status in statuses.values())
    (folder / STOP_FILE).unlink(missing_ok=True)
    if unfinished:
        command = continuing_command(folder, sweep)
        console(stderr=True).print(f"Interrupted. To continue, run:\n  {command}")
        sys.exit(128 + (STOP.signal or signal.SIGTERM))
    if not statuses and len(set(errors.values())) == 1:
        message = next(iter(errors.values()))
        if any(folder.rglob("last.ckpt")) and message.startswith("Cannot write"):
            message += f" To continue, run:\n  {continuing_command(folder, sweep)}"
        fail(message)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if statuses:
        from bistable.cli.results import present

        present(folder)
    advice = "every repeat diverged. Lower inner.lr or outer.lr."
    errors = errors | {name: advice for name, status in statuses.items() if status == "diverged"}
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
