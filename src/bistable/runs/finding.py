"""Finding the runs that lie in or below a folder."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from bistable.core.errors import InputError
from bistable.runs.files import MANIFEST, SUMMARY
from bistable.runs.identity import resume_command
from bistable.runs.reading import Run
from bistable.runs.summary import Manifest, Summary
from bistable.runs.walking import folders_below, is_run, planned_summaries, with_failure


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
    found = planned_summaries(manifest) if manifest else {}
    for path in sorted(path for path, files in folders_below(folder) if SUMMARY in files):
        name = path.relative_to(folder).as_posix()
        if summary := Summary.read(path) if name in found else _own_summary(path):
            found[name] = with_failure(summary, manifest, name) if manifest else summary
    if not found:
        raise InputError(f"{folder} holds no runs. Give the folder of a run or a sweep.")
    return found


def _own_summary(folder: Path) -> Summary | None:
    """Return the folder's summary, or None if it has none or another program's `summary.json`.

    Raise InputError if the summary is bistable's and cannot be read.
    """
    try:
        return Summary.read(folder)
    except InputError:
        if is_run(folder):
            raise
        return None
