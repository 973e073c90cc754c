"""Reading the command and the jobs that a folder stores, and checking that they are safe to run."""

import re
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from bistable.cli.command import FOLDER_KEYS, parser
from bistable.cli.config.overrides import is_hydras
from bistable.core.conf import CONF
from bistable.core.errors import InputError, first_line
from bistable.core.registry import config_folders
from bistable.core.user_code import targets_in
from bistable.runs.files import CANDIDATES, MANIFEST, SUMMARY, damaged
from bistable.runs.identity import key_of
from bistable.runs.summary import Description, Manifest, Summary
from bistable.runs.trust import came_with, is_known_model, pretrained_within, users_own

# PyTorch's optimizers and schedulers, and Lightning's callbacks, do nothing with their arguments
# but train.
HARMLESS_CLASSES = (
    r"(torch\.optim|pytorch_lightning\.callbacks)\.[A-Z]\w*"
    r"|torch\.optim\.lr_scheduler\.([A-Z]\w*LR|CosineAnnealingWarmRestarts)"
)
# Hydra's other settings can name code, shell commands or other machines.
HARMLESS_FOR_HYDRA = (
    r"(hydra/(launcher|sweeper|job_logging|hydra_logging)|hydra\.mode|hydra\.job\.chdir"
    r"|hydra\.(launcher|sweeper|sweeper\.sampler)\.[a-z]\w*)=[\w.-]+"
)
# These keys apply only to the launch that was given them, so resuming switches them off.
FOR_ONE_LAUNCH = ("accept_edits", "debug")


def stored_arguments(command: str) -> Namespace:
    """Return the flags and the overrides of a command that a folder stores."""
    return parser().parse_known_intermixed_args(shlex.split(command)[1:])[0]


def trials_in(folder: Path) -> dict[str, Summary]:
    """Return the summaries of all runs below `folder`, by their relative paths.

    This is how the trials of a search are found, since its `sweep.json` does not list them.
    """
    run_folders = [path.parent for path in sorted(folder.rglob(SUMMARY))]
    found = {home.relative_to(folder).as_posix(): Summary.read(home) for home in run_folders}
    return {name: summary for name, summary in found.items() if summary}


class StoredLaunch:
    """The command and the jobs of the run or the sweep in `folder`.

    Attributes:
        jobs: The jobs, by the names of their folders. A single run has one job, named "".
        candidates: The candidates of a tuned sweep, whose `jobs` are the winners.
        arguments: The parsed flags and overrides of the stored command.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, Manifest.read(folder)
        self.jobs: dict[str, Description] = {}
        self.candidates: dict[str, Description] = {}
        if self.manifest is None:
            self.command = self._read_run()
        else:
            self.command = self._read_sweep(self.manifest)
        self.arguments = stored_arguments(self.command)
        for name, job in [*self.jobs.items(), *self.candidates.items()]:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise damaged(folder / MANIFEST, ValueError(f"the job {name} lies outside of it"))
            job.config |= dict.fromkeys(FOR_ONE_LAUNCH, False)
            job.overrides = [each for each in job.overrides if key_of(each) not in FOR_ONE_LAUNCH]

    def _read_run(self) -> str:
        """Fill in `jobs` from a single run's summary, and return its command."""
        summary = Summary.read(self.folder)
        if summary is None:
            raise InputError(
                f"{self.folder} holds no run and no sweep. Give the folder that has the "
                f"{SUMMARY} or the {MANIFEST}."
            )
        if not summary.command:
            raise InputError(
                f"The run in {self.folder} was begun by bistable.run, from objects that its folder "
                "does not hold. Run your script again, and that call continues it."
            )
        self.jobs = {"": summary}
        return summary.command

    def _read_sweep(self, manifest: Manifest) -> str:
        """Fill in `jobs` and `candidates` from a sweep's folder, and return its command."""
        if manifest.tuning:
            candidates = Manifest.read(self.folder / CANDIDATES)
            if candidates is None or not candidates.jobs:
                raise damaged(self.folder / CANDIDATES, ValueError("the candidates are gone"))
            self.candidates = dict(candidates.jobs)
        self.jobs = dict(trials_in(self.folder) if self.is_search else manifest.jobs)
        return manifest.command

    @property
    def is_search(self) -> bool:
        """Return whether a third-party sweeper, such as Optuna, chooses this sweep's jobs."""
        return self.manifest is not None and not (self.manifest.jobs or self.manifest.tuning)

    @property
    def hydra_overrides(self) -> list[str]:
        """Return the stored overrides for Hydra that still apply, such as the launcher."""
        own = [each for each in self.arguments.overrides if is_hydras(each)]
        if self.manifest is None:
            return [each for each in own if each.lstrip("+").startswith("hydra.job.")]
        # A grid's jobs have their folders already.
        settled = FOLDER_KEYS if self.is_search else (*FOLDER_KEYS, "hydra.sweep.subdir=")
        return [each for each in own if not each.lstrip("+").startswith(settled)]

    def untrusted(self) -> Iterator[str]:
        """Yield what resuming would run or load, although it is neither known nor the user's."""
        arguments, jobs = self.arguments, [*self.jobs.values(), *self.candidates.values()]
        for place in (arguments.config_dir, arguments.config_path):
            if place and ("://" in place or self._holds_or_lies_in(Path(place))):
                yield f"the configs in {place}"
        if not re.fullmatch(r"[\w.-]*", arguments.config_name or ""):
            yield f"the config {arguments.config_name}"
        for override in self.hydra_overrides:
            if not re.fullmatch(HARMLESS_FOR_HYDRA, override):
                yield override
        job_overrides = [each for job in jobs for each in job.overrides]
        yield from filter(is_hydras, job_overrides)
        for override in [*arguments.overrides, *job_overrides]:
            if key_of(override) == "experiment" and re.search(r"[/\\$]", override):
                yield override  # Hydra would take any file for an experiment's
        for job in jobs:
            yield from untrusted_in(job, self.folder)

    def _holds_or_lies_in(self, place: Path) -> bool:
        """Return whether Hydra could find a file of the folder by looking in `place`."""
        groups = [place / group for group in ("experiment", "hydra")]
        return any(came_with(each, self.folder) for each in (place, *groups))


def untrusted_in(job: Description, folder: Path, typed: Iterable[str] = ()) -> Iterator[str]:
    """Yield the code that a job's config names, if it is neither known nor the user's own.

    `typed` has the names that the user asks for in this very launch, which need no trust.
    """
    figure = str(job.config.get("figure"))
    names = list(targets_in(job.config))
    if "." in figure:  # a function's dotted path, and not the name of a packaged figure
        names.append(figure)
    exempt = {*typed, *_packaged_targets()}
    for name in names:
        is_known = name in exempt or re.fullmatch(HARMLESS_CLASSES, name)
        if not (is_known or is_known_model(name) or _is_users(name, folder)):
            yield name
    sections = {key: job.config.get(key) for key in ("model", "data")}
    yield from (path for path in pretrained_within(sections, folder) if path not in exempt)


def _is_users(name: str, folder: Path) -> bool:
    """Return whether the dotted `name` is defined in the user's own files outside `folder`."""
    try:
        return users_own(name, folder) is not None
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"{folder} needs {name}, which cannot be loaded: {first_line(error).rstrip('.')}. "
            "Give this command in the folder where you gave the first one."
        ) from error


def require_trust(untrusted: Iterator[str], folder: Path) -> None:
    """Raise `InputError` naming the first of the `untrusted` things, if there is any."""
    what = next(untrusted, None)
    if what is not None:
        raise InputError(
            f"Continuing {folder} would use {what}, which is neither known to bistable nor in "
            "your own files outside that folder. If you trust the folder, give --resume with "
            "--trust-code; in Python, trust_code=True."
        )


@cache
def _packaged_targets() -> set[str]:
    """Return every `_target_` in the configs of the package and its plugins, by any name."""
    paths = [path for folder in (CONF, *config_folders()) for path in folder.rglob("*.yaml")]
    texts = (path.read_text(encoding="utf-8") for path in paths)
    found = {name for text in texts for name in re.findall(r"_target_: (\w+\.[\w.]+)", text)}
    ours = [name.rpartition(".")[2] for name in found if name.startswith("bistable.")]
    return found | {f"bistable.{name}" for name in ours}
