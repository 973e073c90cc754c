"""The runs that lie in or below a folder."""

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

# What a run or a sweep keeps beside its own files. No runs lie there.
PRIVATE = ("checkpoints", "lightning", "wandb")


def find_runs(*folders: Path) -> list[Run]:
    """The run in each folder, or all runs below it. A sweep's jobs come in their planned order.

    A run that several folders or links lead to counts once. Of a tuned sweep, the winners count.
    """
    whole = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100, to keep links
    runs: dict[Path, Run] = {}
    tuned = cache(_tuned_sweep)
    for folder, path in zip(folders, whole, strict=True):
        prefix = path.relative_to(os.path.commonpath(whole)) if len(set(whole)) > 1 else Path()
        for name, summary in _summaries(folder).items():
            above = (folder / parent for parent in Path(name).parents)
            owner, sweep = next(((p, m) for p in above if (m := tuned(p))), (folder, None))
            if sweep and (folder / name).relative_to(owner).as_posix() not in sweep.jobs:
                continue
            full, in_sweep = prefix / name, name and (folder / name).parent.joinpath(MANIFEST)
            origin = full.parent if in_sweep and in_sweep.exists() else full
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
    with suppress(InputError):  # another program's sweep.json
        if (manifest := Manifest.read(folder)) and manifest.tuning:
            return manifest
    return None


def _summaries(folder: Path) -> dict[str, Summary]:
    """By their paths from `folder`."""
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
        if (summary := Summary.read(path) if name in planned else _own_summary(path)) is None:
            continue
        if name in planned and planned[name].error and summary.status != "finished":
            summary.status, summary.error = "failed", planned[name].error
        found[name] = summary
    if not found:
        raise InputError(f"{folder} holds no runs. Give the folder of a run or a sweep.")
    return found


def _holding_a_summary(top: Path) -> Iterator[Path]:
    """Links are followed last, so that a folder goes by its own name, and never upwards."""
    seen, waiting = set(top.resolve().parents), deque([top])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        _, names, files = next(os.walk(folder), ("", [], []))
        if SUMMARY in files:
            yield folder
        for name in sorted(names):
            if name not in PRIVATE or not {SUMMARY, MANIFEST} & set(files):
                (waiting.append if (folder / name).is_symlink() else waiting.appendleft)(
                    folder / name
                )


def _own_summary(folder: Path) -> Summary | None:
    """None also for another program's `summary.json`. A damaged one of ours is an error."""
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
