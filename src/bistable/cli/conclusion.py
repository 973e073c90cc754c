"""How a launch ends: the report, a short table, and what went wrong."""

import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

from bistable.cli.command import FOLDER_KEYS, parser
from bistable.cli.stored_launch import StoredLaunch
from bistable.core.errors import InputError
from bistable.core.imports import without_collecting
from bistable.core.signals import STOP_FILE, Interrupted
from bistable.runs.failure import TemporaryFailure
from bistable.runs.files import in_use
from bistable.runs.summary import Summary


def conclude(
    folder: Path,
    jobs: list[str],
    failures: dict[str, str],
    diverging_fails: bool = True,
    total: int = 0,
) -> None:
    """Report the jobs that have ended, and raise if any was interrupted or has failed.

    Args:
        folder: The folder of the run or the sweep.
        jobs: The names of the jobs. A single run has one job, named "".
        failures: The error message of each failed job, by name.
        diverging_fails: Count a job in which every repeat diverged as failed.
        total: The number of jobs to state, if not `len(jobs)`. A tuned sweep counts its candidates
            too.
    """
    sweep = jobs != [""]
    summaries = {name: Summary.read(folder / name) for name in jobs if name not in failures}
    ended = {name: summary for name, summary in summaries.items() if summary and summary.ended}
    (folder / STOP_FILE).unlink(missing_ok=True)
    if len(ended) < len(summaries):
        raise Interrupted(f"Interrupted. {_how_to_continue(folder)}")
    if not ended and len(set(failures.values())) == 1:
        [failure] = set(failures.values())
        if isinstance(failure, TemporaryFailure) and any(folder.rglob("last.ckpt")):
            raise InputError(f"{failure} {_how_to_continue(folder)}")
        raise InputError(failure)
    with suppress(ValueError):  # outside the main thread
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if ended:
        with without_collecting():
            from bistable.cli.results import present

        present(folder, list(ended.values()))
    errors = dict(failures)
    for name, summary in ended.items():
        if diverging_fails and summary.status == "diverged":
            errors[name] = "every repeat diverged. Lower inner.lr or outer.lr."
    if errors:
        raise InputError(_list_failures(errors, total or len(jobs)) if sweep else errors[""])


def failure_report(failures: dict[str, str], total: int) -> str:
    """Return the one message that all failed jobs have, or else a line for each."""
    first, *others = set(failures.values())
    return _list_failures(failures, total) if others else first


def _list_failures(failures: dict[str, str], total: int) -> str:
    lines = "".join(f"\n  {name}: {message}" for name, message in failures.items())
    return f"{len(failures)} of {total} jobs failed.{lines}"


def _how_to_continue(folder: Path) -> str:
    """Return a sentence with the command that continues the work in `folder`."""
    try:
        needs_trust = any(StoredLaunch(folder).untrusted())
    except InputError:
        return "Nothing was stored yet, so launch the same command again."
    words = ["bistable", "--resume", str(folder)]
    if needs_trust:
        words.append("--trust-code")
    launched = parser().parse_known_intermixed_args(sys.argv[1:])[0]
    if launched.resume:  # repeat its overrides, since some are not stored, such as a launcher
        words += [each for each in launched.overrides if not each.startswith(FOLDER_KEYS)]
    return f"To continue, run:\n  {shlex.join(words)}"


def remove_if_unused(folder: Path) -> None:
    """Remove `folder` if it holds nothing but a lock that no process has.

    Hydra makes a run's folder before the input can be refused, which would leave it empty.
    """
    with suppress(OSError):
        if {path.name for path in folder.iterdir()} <= {".lock"} and not in_use(folder):
            (folder / ".lock").unlink(missing_ok=True)
            folder.rmdir()
