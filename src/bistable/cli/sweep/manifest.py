"""How a launch changes a sweep's `sweep.json`, and how a refused launch leaves it as it was."""

import secrets
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bistable.cli.command import reproducing_command
from bistable.cli.config.overrides import changes_results
from bistable.cli.stored_launch import stored_arguments
from bistable.core.errors import InputError
from bistable.core.signals import STOP_FILE
from bistable.runs.files import CHECKPOINT, MANIFEST, TUNING, UNREACHABLE, replacing
from bistable.runs.identity import key_of, resume_command
from bistable.runs.summary import Description, Manifest


@dataclass(frozen=True)
class ResumedSweep:
    """The sweep that `--resume` continues or repeats: its jobs by name, and its commands.

    `check` raises `InputError` for a job whose config names code that may not be run.
    """

    jobs: dict[str, Description]
    command: str
    commands: list[str]
    check: Callable[[Description], None]


class Refused(InputError):
    """Raised when a launch into an existing sweep fails without having added anything to it."""


def new_manifest(
    folder: Path, experiment: str | None, source: ResumedSweep | None = None
) -> Manifest:
    """Return a launch's manifest. It keeps the sweep's id, and the jobs that have results."""
    for marker in (STOP_FILE, UNREACHABLE):  # signals between the processes of the last launch
        (folder / marker).unlink(missing_ok=True)
    command = source.command if source else reproducing_command()
    token = secrets.token_hex(6)
    manifest = Manifest(id=token, group=f"{experiment or 'sweep'}-{token[:6]}", command=command)
    if earlier := Manifest.read(folder):
        manifest.id, manifest.group, manifest.tuning = earlier.id, earlier.group, earlier.tuning
        manifest.commands = earlier.commands
        manifest.jobs = {
            name: job for name, job in earlier.jobs.items() if (folder / name / CHECKPOINT).exists()
        }
    own = source.commands if source else [command]
    manifest.commands = list(dict.fromkeys([*manifest.commands, *own]))
    return manifest


def refuse_forgotten_keys(folder: Path, args: Namespace) -> None:
    """Refuse a launch into a sweep that leaves out keys which the sweep's own command had.

    Its jobs would get the defaults for those keys, which is seldom what the user has in mind.
    """
    if (manifest := Manifest.read(folder)) is None or not any(folder.rglob(CHECKPOINT)):
        return
    stored, arguments = _choosing_jobs(stored_arguments(manifest.command)), _choosing_jobs(args)
    given = {key_of(each) for each in arguments}
    # The keys of a group's option, such as solver.penalty, go when another option is chosen.
    chosen_anew = {key_of(each) for each in arguments if each not in stored}
    forgotten = [
        each
        for each in stored
        if key_of(each) not in given and key_of(each).split(".")[0] not in chosen_anew
    ]
    if forgotten:
        raise InputError(
            f"{folder} holds a sweep that was launched with {' '.join(forgotten)}, which this "
            f"command leaves out. Continue it with `{resume_command(folder)}`, followed by any "
            "values to add. Or give those keys, or choose another folder."
        )


def _choosing_jobs(args: Namespace) -> list[str]:
    """Return the overrides and flags of a command that decide which jobs it has."""
    of_sweeper = ("hydra/sweeper", "hydra.sweeper.params", "hydra.sweeper.cases")
    words = [o for o in args.overrides if changes_results(o) or key_of(o).startswith(of_sweeper)]
    if args.config_path:
        words.append(f"--config-path={args.config_path}")
    if args.config_name not in (None, "config"):
        words.append(f"--config-name={args.config_name}")
    return words


@contextmanager
def undone_if_refused(folder: Path) -> Iterator[None]:
    """Restore the sweep's top-level files, such as `sweep.json`, if the body raises `Refused`."""
    paths = [folder / name for name in (MANIFEST, TUNING, UNREACHABLE, "multirun.yaml")]
    before = {path: path.read_bytes() for path in paths if path.is_file()}
    try:
        yield
    except Refused:
        for path, content in before.items():
            if not path.exists() or path.read_bytes() != content:
                with replacing(path, durable=True) as file:
                    file.write(content)
        raise
