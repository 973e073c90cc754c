"""Finding the runs that lie in or below a folder."""

import json
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from bistable.core.errors import InputError
from bistable.runs.files import (
    CHECKPOINT,
    MANIFEST,
    METRICS,
    SUMMARY,
)
from bistable.runs.identity import resume_command
from bistable.runs.reading import Run
from bistable.runs.summary import Manifest, Summary

# The subfolders of a run or a sweep that never hold runs, and so are not searched.
PRIVATE = ("checkpoints", "lightning", "wandb")


def find_runs(*folders: Path) -> list[Run]:
    """Return the run in each folder, or all runs below it, a sweep's jobs in their planned order.

    A run that several folders or links lead to counts once. Of a tuned sweep, only the winners
    count.
    """
    absolute = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100, to keep links
    runs: dict[Path, Run] = {}
    tuned = cache(_tuned_sweep)
    for folder, path in zip(folders, absolute, strict=True):
        prefix = (
            path.relative_to(os.path.commonpath(absolute)) if len(set(absolute)) > 1 else Path()
        )
        for name, summary in _summaries(folder).items():
            owner, sweep = folder, None  # the nearest tuned sweep above the run, if any
            for parent in Path(name).parents:
                if manifest := tuned(folder / parent):
                    owner, sweep = folder / parent, manifest
                    break
            if sweep and (folder / name).relative_to(owner).as_posix() not in sweep.jobs:
                continue
            full = prefix / name
            is_in_sweep = bool(name) and (folder / name).parent.joinpath(MANIFEST).exists()
            origin = full.parent if is_in_sweep else full
            title = full.as_posix() if full.parts else folder.resolve().name
            run = Run(
                folder / name, title, summary, origin.as_posix(), sweep.tuning if sweep else None
            )
            runs.setdefault(run.path.resolve(), run)
    if not runs:
        raise InputError(
            f"{folders[0]} has no winners yet. Continue it with `{resume_command(folders[0])}`."
        )
    return list(runs.values())


def _tuned_sweep(folder: Path) -> Manifest | None:
    """Return the manifest of the tuned sweep in `folder`, or None if it holds none."""
    with suppress(InputError):  # another program's sweep.json
        if (manifest := Manifest.read(folder)) and manifest.tuning:
            return manifest
    return None


def _summaries(folder: Path) -> dict[str, Summary]:
    """Return the summaries of the runs and planned jobs in `folder`, by their relative paths."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder of a run or a sweep.")
    if summary := _own_summary(folder):
        return {"": summary}
    manifest = Manifest.read(folder)
    planned = manifest.jobs if manifest else {}
    found = {
        name: Summary(**job.model_dump(), status="failed" if job.error else "pending")
        for name, job in planned.items()
    }
    for path in sorted(_holding_a_summary(folder)):
        name = path.relative_to(folder).as_posix()
        summary = Summary.read(path) if name in planned else _own_summary(path)
        if summary is None:
            continue
        if name in planned and planned[name].error and summary.status != "finished":
            summary.status, summary.error = "failed", planned[name].error
        found[name] = summary
    if not found:
        raise InputError(f"{folder} holds no runs. Give the folder of a run or a sweep.")
    return found


def _holding_a_summary(top: Path) -> Iterator[Path]:
    """Yield each folder in or below `top` that has a `summary.json`.

    Links are followed last, so that a folder is found under its own name. A link to a folder above
    `top` is never followed.
    """
    seen, waiting = set(top.resolve().parents), deque([top])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        _, names, files = next(os.walk(folder), ("", [], []))
        if SUMMARY in files:
            yield folder
        is_run_or_sweep = SUMMARY in files or MANIFEST in files
        for name in sorted(names):
            if is_run_or_sweep and name in PRIVATE:
                continue
            if (folder / name).is_symlink():
                waiting.append(folder / name)
            else:
                waiting.appendleft(folder / name)


def _own_summary(folder: Path) -> Summary | None:
    """Return the folder's summary, or None if it has none or another program's `summary.json`.

    Raise InputError if the summary is bistable's and cannot be read.
    """
    try:
        return Summary.read(folder)
    except InputError:
        try:
            content = json.loads((folder / SUMMARY).read_bytes())
            ours = isinstance(content, dict) and {"format", "status", "config"} <= content.keys()
        except (OSError, ValueError):
            ours = (folder / METRICS).exists()
        if ours or (folder / CHECKPOINT).exists():
            raise
        return None
