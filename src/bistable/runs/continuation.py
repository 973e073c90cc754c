"""An index of a sweep's finished jobs, so that a job can continue one with a smaller K."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bistable.core.errors import InputError
from bistable.runs.files import CHECKPOINT, write_text
from bistable.runs.identity import identity, signature
from bistable.runs.summary import Summary


def _index_folder(folder: Path, summary: Summary) -> Path:
    """Return the index folder of the jobs that differ from this one in K alone.

    It has a file for each finished job, which is named by the job's K and holds its folder's name.
    """
    digest = hashlib.sha256(signature(summary.config, without="K").encode())
    return folder.parent / ".finished" / digest.hexdigest()[:16]


def _ran_to_the_end(summary: Summary) -> bool:
    return summary.status == "finished" and not summary.stopped_early


def index_finished(folder: Path, summary: Summary | None = None) -> None:
    """Add the job in `folder` to the index if it has finished.

    Its summary is read from the folder, unless it is given.
    """
    with suppress(InputError):  # longer jobs then start afresh
        summary = summary or Summary.read(folder)
        if summary and _ran_to_the_end(summary):
            write_text(_index_folder(folder, summary) / str(summary.k), folder.name)


def shorter_jobs(folder: Path, summary: Summary) -> Iterator[tuple[Path, Summary]]:
    """Yield the finished jobs beside `folder` that differ by a smaller K alone, longest first."""
    index, own = _index_folder(folder, summary), identity(summary.config, without="K")
    lengths = [int(path.name) for path in index.glob("*") if path.name.isdecimal()]
    for k in sorted((k for k in lengths if k < (summary.K or 0)), reverse=True):
        try:
            path = folder.with_name((index / str(k)).read_text(encoding="utf-8"))
            other = Summary.read(path)
        except (InputError, OSError, ValueError):
            continue  # the damaged job reports its own error
        if (
            other is not None
            and _ran_to_the_end(other)
            and other.k == k
            and (other.fingerprint, other.versions) == (summary.fingerprint, summary.versions)
            and (other.began_in_format, other.continued_with) == (summary.began_in_format, [])
            and identity(other.config, without="K") == own
            and (path / CHECKPOINT).exists()
        ):
            yield path, other
