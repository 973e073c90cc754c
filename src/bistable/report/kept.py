"""Keeping the report of an earlier launch, if writing it again would give the same files."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bistable.core.errors import InputError
from bistable.report.sweep import Sweep
from bistable.runs.files import write_json
from bistable.runs.identity import SHOWN
from bistable.runs.unchanged import files_hash, has_own_report

RECORD = ".report.json"


def remember_report(sweep: Sweep, folder: Path, files: Sequence[Path]) -> None:
    """Record the state of `folder` just after its report was written, and the report's files."""
    with suppress(OSError, InputError):
        if state := _state(sweep, folder):
            names = [path.name for path in files]
            write_json(folder / RECORD, {"state": state, "files": names, "said": sweep.cautions})


def kept_report(sweep: Sweep, folder: Path) -> list[Path] | None:
    """Return the files of the report in `folder` and repeat its warnings, or None if outdated."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((folder / RECORD).read_bytes())
        if (state := _state(sweep, folder)) and state == record["state"]:
            for text in record["said"]:
                sweep.warn(text)
            return [folder / Path(name).name for name in record["files"]]
    return None


def _state(sweep: Sweep, folder: Path) -> str | None:
    """Return a hash of a report's files and of all that it is made from, or None if not known."""
    jobs = [job for run in sweep.every for job in run.jobs]
    if any(has_own_report(job.summary.config) for job in jobs):
        return None
    folders = dict.fromkeys([folder, *(job.path for job in jobs)])
    paths = [path for each in folders for path in sorted(each.glob("[!.]*")) if path.is_file()]
    shown = [(job.name, job.status, [job.summary.config[key] for key in SHOWN]) for job in jobs]
    # No copy or archive keeps these. So a page from somebody else is always written anew.
    page = (folder / "report.html").stat()
    return files_hash(paths, folder.resolve().name, shown, page.st_ino, page.st_ctime_ns)
