"""A job's folder, its name and the sweep that it belongs to."""

from dataclasses import dataclass
from pathlib import Path

from bistable.runs.summary import Launch


@dataclass(frozen=True)
class Place:
    """What a job needs to know beside its config.

    Attributes:
        name: What W&B calls the job. In a sweep, it is the path of `folder` within the sweep's.
        home: Where the command was given. Relative paths to data start there.
        command: The command that makes this job, which its summary records.
    """

    folder: Path
    name: str
    home: Path
    sweep: Launch | None
    command: str
