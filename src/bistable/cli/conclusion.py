"""How a launch ends: the report, a short table, and what went wrong."""

import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from bistable.cli.command import PLACES, parser
from bistable.cli.progress import console
from bistable.cli.stored_launch import StoredLaunch
from bistable.core.errors import InputError
from bistable.runs.failure import Passing
from bistable.runs.files import in_use
from bistable.runs.stopping import STOP_FILE, Interrupted
from bistable.runs.summary import Summary


def fail(message: str, code: int = 1) -> NoReturn:
    console(stderr=True).print(f"Error: {message}", style="red")
    sys.exit(code)


def conclude(
    folder: Path,
    jobs: list[str],
    failures: dict[str, str],
    diverging_fails: bool = True,
    total: int = 0,
) -> None:
    """A run on its own is the one job "". The `total` counts a tuned sweep's candidates too."""
    sweep = jobs != [""]
    summaries = {name: Summary.read(folder / name) for name in jobs if name not in failures}
    ended = {name: summary for name, summary in summaries.items() if summary and summary.ended}
    (folder / STOP_FILE).unlink(missing_ok=True)
    if len(ended) < len(summaries):
        raise Interrupted(f"Interrupted. {_how_to_continue(folder)}")
    if not ended and len(set(failures.values())) == 1:
        [failure] = set(failures.values())
        if isinstance(failure, Passing) and any(folder.rglob("last.ckpt")):
            raise InputError(f"{failure} {_how_to_continue(folder)}")
        raise InputError(failure)
    with suppress(ValueError):  # outside the main thread
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if ended:
        from bistable.cli.results import present

        present(folder, list(ended.values()))
    errors = dict(failures)
    for name, summary in ended.items():
        if diverging_fails and summary.status == "diverged":
            errors[name] = "every repeat diverged. Lower inner.lr or outer.lr."
    if errors:
        raise InputError(_listed(errors, total or len(jobs)) if sweep else errors[""])


def failure_report(failures: dict[str, str], total: int) -> str:
    """Return the one message that all failed jobs have, or else a line for each."""
    first, *others = set(failures.values())
    return _listed(failures, total) if others else first


def _listed(failures: dict[str, str], total: int) -> str:
    lines = "".join(f"\n  {name}: {message}" for name, message in failures.items())
    return f"{len(failures)} of {total} jobs failed.{lines}"


def _how_to_continue(folder: Path) -> str:
    try:
        needs_trust = any(StoredLaunch(folder).untrusted())
    except InputError:
        return "Nothing was stored yet, so launch the same command again."
    words = ["bistable", "--resume", str(folder)]
    if needs_trust:
        words.append("--trust-code")
    launched = parser().parse_known_intermixed_args(sys.argv[1:])[0]
    if launched.resume:  # a launcher that was chosen for this launch is not stored, for one
        words += [each for each in launched.overrides if not each.startswith(PLACES)]
    return f"To continue, run:\n  {shlex.join(words)}"


def remove_if_unused(folder: Path) -> None:
    """Hydra makes a run's folder before the input can be refused."""
    with suppress(OSError):
        if {path.name for path in folder.iterdir()} <= {".lock"} and not in_use(folder):
            (folder / ".lock").unlink(missing_ok=True)
            folder.rmdir()
