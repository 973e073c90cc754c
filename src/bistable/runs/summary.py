"""The contents of `summary.json` and `sweep.json`. docs/stored-formats.md describes each field."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, TypeAdapter

from bistable.core.errors import Caution, InputError
from bistable.migrations.known_faults import known_faults
from bistable.migrations.summaries import migrate_manifest, migrate_summary
from bistable.runs.files import (
    CHECKPOINT,
    FORMAT,
    MANIFEST,
    SUMMARY,
    check_format,
    damaged,
    write_json,
)
from bistable.runs.tuning import Tuning

Entry = TypeVar("Entry")
Status = Literal["pending", "running", "finished", "interrupted", "diverged", "failed"]


def _encoded(value: Any) -> Any:
    """Replace each infinity and NaN, which JSON lacks, by a form like {"_float_": "inf"}."""
    if isinstance(value, dict):
        return {key: _encoded(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(entry) for entry in value]
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return value if is_finite else {"_float_": str(value)}


def _decoded(value: Any) -> Any:
    """Undo `_encoded`."""
    if isinstance(value, dict) and value.keys() == {"_float_"}:
        return float(value["_float_"])
    if isinstance(value, dict):
        return {key: _decoded(entry) for key, entry in value.items()}
    return [_decoded(entry) for entry in value] if isinstance(value, list | tuple) else value


#: Settings that are read back exactly as they were written.
Settings = Annotated[dict[str, Any], BeforeValidator(_decoded), PlainSerializer(_encoded)]


class Description(BaseModel):
    """What a job is: its resolved config, its choice in each group, and how it was asked for."""

    config: Settings
    choices: dict[str, str] = {}
    overrides: list[str] = []
    #: Identifies the package's defaults with which the job began, if that is known.
    defaults: str | None = None
    #: The keys whose values may come from the user's files or environment.
    own_keys: set[str] = Field(default=set(), exclude=True)


class Cost(BaseModel):
    ms_per_step: float | None = None
    mb_per_replica: float | None = None


class Data(BaseModel):
    """What a summary records of the run's data."""

    sizes: dict[str, int] = {}
    input_shape: tuple[int, ...] = ()
    classes: list[str] = []
    #: Whether the classes differ much in size, so that reports show the balanced error.
    imbalanced: bool = False
    groups: list[str] = []
    #: A hash of the samples' ids, if the run has recorded one.
    ids: str | None = None
    encoding: dict[str, Any] = {}
    #: The `input_shape` and `num_classes` that the model was offered.
    for_model: dict[str, Any] = {}
    #: Whether the samples are drawn from a population, so that each seed has its own.
    generated: bool = False
    #: Whether all repeats draw from the same rows of the user's data, so that the sampling error
    #: of those rows counts towards the intervals.
    shares_rows: bool = False
    #: The attributes of the `Samples` that change results, but that the fingerprint leaves out.
    options: dict[str, Any] = {}


class WandbProgress(BaseModel):
    """How much of a run has been sent to Weights & Biases."""

    id: str
    #: The last step sent.
    k: int = -1
    failed: bool = False
    #: Where the run can be seen, or how to upload it.
    where: str | None = None


class Summary(Description):
    """The content of a run's `summary.json`. A job that has not started has only a description."""

    model_config = ConfigDict(extra="allow")  # for the entries of plugins

    format: int = FORMAT
    #: The format of the release that took its first steps.
    began_in_format: int = FORMAT
    status: Status = "pending"
    error: str | None = None
    stage: str | None = None
    k: int = 0
    K: int | None = None
    #: Whether its step sizes depend on K, so that it is not the start of a longer run.
    schedule_depends_on_K: bool = False
    #: With `eval_epochs`: the steps between two evaluations, which need not be a whole number.
    eval_every: float | None = None
    #: Whether a callback or a time limit ended it before K.
    stopped_early: bool = False
    #: With folds: each repeat's step with the least `heldout_loss`.
    best_k: list[int] | None = None
    continued_from: str | None = None
    command: str | None = None
    solver: str | None = None
    single_level: bool = False
    #: False for a solver that leaves its problem's x aside, such as a baseline.
    learns_x: bool = True
    #: Whether the solver trains the model on the validation samples directly, as PBGD does.
    y_meets_val: bool = False
    #: The keys and sections of the config that its solver makes no use of.
    ignored: list[str] = []
    hypergradient: str | None = None
    replicas: int = 0
    #: The number of processes in the latest launch, and the number of threads in each.
    processes: int = 1
    threads: int = 0
    #: The package versions with which the run began, and each other set with which it resumed.
    versions: dict[str, str] = {}
    continued_with: list[dict[str, str]] = []
    code: dict[str, str] = {}
    #: From Python: a hash of the code in each part of the run, with the constants that it names.
    parts: dict[str, str] = {}
    #: From Python: the solver's settings before its first step, which show later assignments.
    attributes: Settings = {}
    #: From Python, and set by a migration: its config has only what its `attributes` showed.
    lacks_arguments: bool = False
    probe: dict[str, list[float]] = {}
    fingerprint: str | None = None
    #: A hash of all files that its data and code came from, if those are known.
    inputs_hash: str | None = None
    data: Data = Data()
    notes: list[str] = []
    warnings: list[str] = []
    #: What is wrong with its results because an earlier release began it, a sentence each.
    known_faults: list[str] = []
    cost: Cost = Cost()
    wandb: WandbProgress | None = None
    results: dict[str, dict[str, int | float | None]] = {}
    diverged_repeats: list[int] = []
    #: Whether it has ended about as well as always naming one class would.
    guesses: bool = False
    weights: dict[str, list[int | float]] | None = None
    #: The length of each result file when the run ended, as `repair.lines` measures it.
    lines: dict[str, int] = {}

    @property
    def ended(self) -> bool:
        """Whether a second launch has nothing to add."""
        return self.status in ("finished", "diverged")

    def add_entry(self, key: str, entry: Any) -> None:
        """Store a plugin's entry under a key that the summary has no field for."""
        if key in type(self).model_fields:
            raise InputError(f"{SUMMARY} has a field {key!r} already. Choose another key.")
        setattr(self, key, entry)

    def entry(self, key: str, kind: type[Entry]) -> Entry | None:
        """Return a plugin's entry, validated as the type `kind`, or None if there is none."""
        stored = (self.model_extra or {}).get(key)
        try:
            return None if stored is None else TypeAdapter(kind).validate_python(stored)
        except ValueError as error:
            raise damaged(Path(f"The entry {key!r} of {SUMMARY}"), error) from None

    def say(self, notes: Iterable[str]) -> None:
        """Add each text to `warnings` if it is a warning and otherwise to `notes`, once only."""
        for note in notes:
            # Users' sources may mark a warning in its text, as `Samples` describes.
            is_warning = isinstance(note, Caution) or note.startswith("Warning: ")
            said = self.warnings if is_warning else self.notes
            text = note.removeprefix("Warning: ")
            if text not in said:
                said.append(str(text))

    def note_known_faults(self, scores_at_random: bool = False) -> None:
        """Add to `known_faults` the faults of the release that began this run.

        Args:
            scores_at_random: Whether the data show that random transforms reach scored samples.
        """
        found = known_faults(self.config, self.overrides, self.began_in_format, scores_at_random)
        self.known_faults = list(dict.fromkeys([*self.known_faults, *found]))

    def inherit_origin(self, earlier: "Summary") -> None:
        """Record that this run resumes `earlier`, and so shares its releases and their faults."""
        releases = [earlier.versions, *earlier.continued_with]
        if self.versions != releases[-1]:
            releases.append(self.versions)
        self.versions, *self.continued_with = releases
        self.began_in_format = earlier.began_in_format
        self.note_known_faults()

    @classmethod
    def read(cls, folder: Path, or_from_checkpoint: bool = True) -> Self | None:
        """Return the folder's summary in today's format, or None if it has none.

        With `or_from_checkpoint`, a lost summary is read from the checkpoint, which needs PyTorch.
        """
        summary: Self | None = _read(cls, folder / SUMMARY, migrate_summary, or_from_checkpoint)
        if summary is not None:
            summary.note_known_faults()
        return summary

    def write(self, folder: Path) -> None:
        content = self.model_dump(exclude_none=True) | {"hypergradient": self.hypergradient}
        write_json(folder / SUMMARY, {"format": FORMAT, "status": self.status} | content)


class PlannedJob(Description):
    """A job as its sweep's manifest lists it."""

    #: Why it failed in the last launch. Any other status stands in its own summary.
    error: str | None = None
    #: Its `hydra.job.num`.
    number: int


class Launch(BaseModel):
    """What each job needs to know of its sweep."""

    format: int = FORMAT
    id: str
    group: str
    command: str
    workers: int = 1
    #: The id of the process whose death ends the local workers.
    owner: int | None = None
    #: The bytes that were free for local workers to share.
    memory: int | None = None


class Manifest(Launch):
    """The content of a sweep's `sweep.json`.

    Under another Hydra sweeper than bistable's, the jobs are not known beforehand.
    """

    jobs: dict[str, PlannedJob] = {}
    #: The commands that have made its jobs, in order. `command` is the latest without --resume.
    commands: list[str] = []
    #: If this is set, `jobs` are the latest launch's winners, and no other run here counts.
    tuning: Tuning | None = None

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        return _read(cls, folder / MANIFEST, migrate_manifest)

    def write(self, folder: Path) -> None:
        content = self.model_dump(exclude_none=True) | {"format": FORMAT}
        write_json(folder / MANIFEST, content, durable=True)


def _read(kind: Any, path: Path, migrate: Any, or_from_checkpoint: bool = False) -> Any:
    """Read a JSON file into the pydantic model `kind`. Return None if the file is missing.

    `migrate` converts the content of an older format to today's.
    """
    try:
        content = _content(path, or_from_checkpoint)
        check_format(content["format"], path)
        return kind.model_validate(migrate(content) | {"format": FORMAT})
    except (FileNotFoundError, NotADirectoryError):
        return None
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, error) from None


def _content(path: Path, or_from_checkpoint: bool) -> Any:
    """Return a file's parsed JSON, or for a lost summary, the checkpoint's copy of it.

    A power loss can empty a summary, whereas the checkpoint is always flushed to the disk.
    """
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        if or_from_checkpoint and (path.parent / CHECKPOINT).is_file():
            from bistable.runs import checkpoint  # PyTorch takes seconds to import

            with suppress(InputError, KeyError):
                return json.loads(checkpoint.load(path.parent / CHECKPOINT)["summary"])
        raise
