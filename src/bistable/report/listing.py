"""A line for each run and sweep below a folder.

This must be quick for hundreds of folders. So it reads only `summary.json` and `sweep.json`, and
imports neither PyTorch nor NumPy.
"""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from bistable.core.errors import InputError, first_line
from bistable.report.headline import Headline, headline
from bistable.runs.files import CANDIDATES, CHECKPOINT, MANIFEST, METRICS, SUMMARY, damaged, in_use
from bistable.runs.identity import key_of
from bistable.runs.summary import Manifest, Summary
from bistable.runs.walking import folders_below, is_run, is_sweep, planned_summaries, with_failure

if TYPE_CHECKING:
    import pandas as pd

# A key with more values than this shows only its first and its last one.
MOST_VALUES = 8
# A sweep has the first of these states that any of its jobs has.
STATES = ("running", "interrupted", "pending", "failed", "damaged", "finished", "diverged")


@dataclass
class Line:
    """A run or a sweep in the list. `list_runs` describes the fields."""

    folder: str
    kind: str
    date: datetime
    asked: str = ""
    swept: str = ""
    status: str = "damaged"
    progress: str = "damaged"
    headline: str = ""
    job: str = ""
    metric: str = ""
    mean: float = math.nan
    interval: float = math.nan


def list_runs(*folders: str | Path) -> "pd.DataFrame":
    """Return a row for each run and sweep in or below the folders, the oldest first.

    This is the table that `bistable-report --list` prints. A damaged folder gets a row too.

    Args:
        folders: Where to look. By default it is `outputs`.

    Returns:
        A table with these columns:

        - `folder`, and its `kind`, which is "run" or "sweep".
        - `date`: when it was last trained, in local time.
        - `asked`: the settings of its command. `swept`: the keys that vary, with their values.
        - `status`: "finished", "diverged", "running", "interrupted", "failed" or "damaged".
        - `progress`: how far it got.
        - `headline`: its main result as text, or else what went wrong.
        - `job`, `metric`, `mean` and `interval`: the parts of a headline that states a loss.
    """
    import pandas as pd

    found = lines([Path(folder) for folder in folders or ["outputs"]])
    # Texts stay Python's, since those of pandas cannot hold a path that is not valid UTF-8.
    table = pd.DataFrame(map(vars, found), columns=[f.name for f in fields(Line)], dtype=object)
    return table.astype({"date": "datetime64[s]", "mean": float, "interval": float})


def lines(folders: Sequence[Path]) -> list[Line]:
    """Return a line for each run and sweep in or below the folders, the oldest first."""
    found: dict[Path, Line] = {}
    for top in folders:
        if not top.is_dir():
            raise InputError(f"{top} is not a folder. Give one that holds runs, such as outputs.")
        runs, sweeps = _find(top)
        for folder in [*runs, *sweeps]:
            if line := _line(folder, sweeps.get(folder)):
                found.setdefault(folder.resolve(), line)
    return sorted(found.values(), key=lambda line: (line.date, line.folder))


def _find(top: Path) -> tuple[list[Path], dict[Path, list[Path]]]:
    """Return the folders of single runs, and the folder of each sweep with those of its jobs."""
    runs: list[Path] = []
    sweeps: dict[Path, list[Path]] = {}
    owners: dict[Path, Path | None] = {}  # the nearest sweep at or above each folder
    for folder, files in folders_below(top):
        owner = owners.get(folder.parent)
        is_tuning = folder.name == CANDIDATES and owner == folder.parent
        if MANIFEST in files and not is_tuning and is_sweep(folder):
            owner, sweeps[folder] = folder, []
        elif SUMMARY in files or (METRICS in files and (folder / CHECKPOINT).exists()):
            (sweeps[owner] if owner else runs).append(folder)
        owners[folder] = owner
    return runs, sweeps


def _line(folder: Path, jobs: list[Path] | None) -> Line | None:
    """Return the line of a sweep with these `jobs`, or of a run. Another program's run has none."""
    line = Line(str(folder), "run" if jobs is None else "sweep", _date(folder, jobs or []))
    try:
        if jobs is not None:
            _describe_sweep(line, folder, jobs)
        elif summary := _summary(folder):
            _describe_run(line, folder, summary)
        else:
            return None
    except Exception as error:  # whatever one folder holds, the others are listed
        line.status = line.progress = "damaged"
        problem = error if isinstance(error, InputError) else damaged(folder, error)
        line.headline = first_line(problem)
    return line


def _date(folder: Path, jobs: Sequence[Path]) -> datetime:
    """Return when the last of a folder's summaries, or its manifest, was written."""
    files = [folder / MANIFEST, *(each / SUMMARY for each in (folder, *jobs))]
    times = [file.stat().st_mtime for file in files if file.exists()] or [folder.stat().st_mtime]
    return datetime.fromtimestamp(int(max(times)))


def _summary(folder: Path) -> Summary | None:
    """Return a run's summary with its present status, or None if it is another program's."""
    try:
        summary = Summary.read(folder, or_from_checkpoint=False)
    except InputError:
        if not is_run(folder):
            return None
        raise
    if summary is None:
        raise InputError(f"{folder / SUMMARY} is missing. bistable-report reads the checkpoint's.")
    if summary.status == "running" and not in_use(folder):
        summary.status = "interrupted"
    return summary


def _describe_run(line: Line, folder: Path, summary: Summary) -> None:
    if summary.command:
        line.asked = _asked(summary.command, [])
    else:
        parts = (f"{group}={name}" for group, name in summary.choices.items())
        line.asked = " ".join(["from Python:", *parts])
    line.status = summary.status
    line.progress = f"{summary.status} at k = {summary.k}"
    if summary.K not in (None, summary.k):
        line.progress += f" of {summary.K}"
    _add_headline(line, headline({"": summary}))


def _describe_sweep(line: Line, folder: Path, found: Sequence[Path]) -> None:
    manifest = Manifest.read(folder)
    assert manifest is not None
    tuning = manifest.tuning
    # Until a tuned sweep has winners, its candidates show how far it got.
    candidates = Manifest.read(folder / CANDIDATES) if tuning and not manifest.jobs else None
    if candidates:
        jobs, unreadable = _jobs(folder / CANDIDATES, candidates, found)
    else:
        jobs, unreadable = _jobs(folder, manifest, found)

    swept = _swept(list(jobs.values()), tuning.keys if tuning else [])
    line.swept = " ".join(f"{key}={values}" for key, values in swept.items())
    line.asked = _asked(manifest.command, list(swept))

    counts = Counter(job.status for job in jobs.values()) + Counter(damaged=unreadable)
    line.status = next((state for state in STATES if counts[state]), "pending")
    if line.status in ("pending", "interrupted") or candidates:
        line.status = "running" if in_use(folder) else "interrupted"
    noun = "candidates" if candidates else "jobs"
    others = [f"{counts[state]} {state}" for state in STATES if counts[state]]
    line.progress = ", ".join(
        [f"{counts['finished']} of {counts.total()} {noun} finished"]
        + [text for text in others if not text.endswith("finished")]
    )
    if not candidates:
        _add_headline(line, headline(jobs))


def _jobs(
    folder: Path, manifest: Manifest, found: Sequence[Path]
) -> tuple[dict[str, Summary], int]:
    """Return the summaries of a sweep's jobs by name, and how many more cannot be read."""
    names = {
        path: path.relative_to(folder).as_posix() for path in found if path.is_relative_to(folder)
    }
    jobs, unreadable = planned_summaries(manifest, but=set(names.values())), 0
    for path, name in names.items():
        if manifest.tuning and name not in manifest.jobs:  # a candidate, or an earlier winner
            continue
        try:
            if summary := _summary(path):
                jobs[name] = with_failure(summary, manifest, name)
        except InputError:
            unreadable += 1
    order = {name: job.number for name, job in manifest.jobs.items()}
    return dict(sorted(jobs.items(), key=lambda job: order.get(job[0], math.inf))), unreadable


def _asked(command: str, swept: Sequence[str]) -> str:
    """Return the settings in a command, without the swept keys and those of Hydra itself."""
    words = [word for word in shlex.split(command)[1:] if word not in ("-m", "--multirun")]
    unswept = (word for word in words if key_of(word) not in swept)
    return " ".join(word for word in unswept if not key_of(word).startswith("hydra."))


def _swept(jobs: Sequence[Summary], tuned: Sequence[str]) -> dict[str, str]:
    """Return the values of each key that differs between the jobs' overrides, as in "1,4,16"."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for job in jobs:
        for key, value in {key_of(each): each.partition("=")[2] for each in job.overrides}.items():
            values[key][value] = None
    swept = {}
    for key, (*texts,) in values.items():
        if len(texts) > MOST_VALUES:
            swept[key] = f"{texts[0]},…,{texts[-1]} ({len(texts)} values)"
        elif len(texts) > 1:
            swept[key] = ",".join(texts)
    return {key: text for key, text in swept.items() if key not in tuned}


def _add_headline(line: Line, found: Headline) -> None:
    line.headline, line.job, line.metric = found.text, found.job, found.metric
    line.mean, line.interval = found.mean, found.interval
