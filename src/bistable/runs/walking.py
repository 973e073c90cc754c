"""Walking the folders below a folder, and telling bistable's from those of other programs.

A list of folders needs this, so it must not import NumPy.
"""

import json
import os
from collections import deque
from collections.abc import Container, Iterator
from pathlib import Path

from bistable.runs.files import CHECKPOINT, MANIFEST, METRICS, SUMMARY
from bistable.runs.summary import Manifest, Summary

# The subfolders of a run or a sweep that never hold runs, and so are not searched.
PRIVATE = ("checkpoints", "lightning", "wandb", ".finished")


def folders_below(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield `top` and each folder below it, after its parent, with the names of its files.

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
        yield folder, files
        is_run_or_sweep = SUMMARY in files or MANIFEST in files
        for name in sorted(names):
            if is_run_or_sweep and name in PRIVATE:
                continue
            if (folder / name).is_symlink():
                waiting.append(folder / name)
            else:
                waiting.appendleft(folder / name)


def is_run(folder: Path) -> bool:
    """Return whether a folder's `summary.json` is bistable's, even if it is damaged."""
    ours = _is_ours(folder / SUMMARY, {"format", "status", "config"}, METRICS)
    return ours or (folder / CHECKPOINT).exists()


def is_sweep(folder: Path) -> bool:
    """Return whether a folder's `sweep.json` is bistable's, even if it is damaged."""
    return _is_ours(folder / MANIFEST, {"format", "group"}, f"*/{METRICS}")


def _is_ours(path: Path, fields: set[str], neighbour: str) -> bool:
    """Return whether a JSON file has these fields, or if it is no JSON, has such a `neighbour`."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return any(path.parent.glob(neighbour))
    return isinstance(content, dict) and fields <= content.keys()


def planned_summaries(manifest: Manifest, but: Container[str] = ()) -> dict[str, Summary]:
    """Return a summary for each job that a sweep plans, `but` some, as it is before its start."""
    return {
        name: Summary(**job.model_dump(), status="failed" if job.error else "pending")
        for name, job in manifest.jobs.items()
        if name not in but
    }


def with_failure(summary: Summary, manifest: Manifest, name: str) -> Summary:
    """Return a job's summary, marked as failed if only its sweep has seen it fail."""
    if name in manifest.jobs and manifest.jobs[name].error and summary.status != "finished":
        summary.status, summary.error = "failed", manifest.jobs[name].error
    return summary
