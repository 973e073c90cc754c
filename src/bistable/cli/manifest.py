"""How a launch changes a sweep's `sweep.json`, and how a refused launch leaves it as it was."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bistable.cli.command import reproducing_command
from bistable.cli.overrides import changes_results, key_of
from bistable.cli.stored_launch import stored_arguments
from bistable.core.errors import InputError
from bistable.runs.files import CHECKPOINT, MANIFEST, TUNING, UNREACHABLE, replacing
from bistable.runs.identity import resume_command
from bistable.runs.stopping import STOP_FILE
from bistable.runs.summary import Description, Manifest


@dataclass(frozen=True)
class Source:
    """The sweep that `--resume` continues or repeats: its jobs by name, and its commands."""

    jobs: dict[str, Description]
    command: str
    commands: list[str]


class Refused(InputError):
    """Raised when a launch into an existing sweep fails without having added anything to it."""


def new_manifest(folder: Path, experiment: str | None, source: Source | None = None) -> Manifest:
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


def refuse_forgotten_keys(folder: Path, arguments: list[str]) -> None:
    """Refuse a launch into a sweep that leaves out keys which the sweep's own command had.

    Its jobs would get the defaults for those keys, which is seldom what the user has in mind.
    """
    if (manifest := Manifest.read(folder)) is None or not any(folder.rglob(CHECKPOINT)):
        return
    stored = list(filter(changes_results, stored_arguments(manifest.command).overrides))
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


@contextmanager
def undone_if_refused(folder: Path) -> Iterator[None]:
    """Restore the sweep's top-level files, such as `sweep.json`, if the body raises `Refused`."""
    paths = [folder / name for name in (MANIFEST, TUNING, "multirun.yaml")]  # the last is Hydra's
    before = {path: path.read_bytes() for path in paths if path.is_file()}
    try:
        yield
    except Refused:
        for path, content in before.items():
            if path.read_bytes() != content:
                with replacing(path, durable=True) as file:
                    file.write(content)
        raise
