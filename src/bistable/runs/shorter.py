"""The finished jobs of a sweep, listed so that a longer job finds its start without a search."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bistable.core.errors import InputError
from bistable.runs.files import CHECKPOINT, write_text
from bistable.runs.identity import identity, signature
from bistable.runs.summary import Summary


def _family(folder: Path, summary: Summary) -> Path:
    """It has a file for each finished job, named by its K, that holds its folder's name."""
    digest = hashlib.sha256(signature(summary.config, without="K").encode())
    return folder.parent / ".finished" / digest.hexdigest()[:16]


def _is_whole(summary: Summary) -> bool:
    return summary.status == "finished" and not summary.stopped_early


def list_finished(folder: Path, summary: Summary | None = None) -> None:
    """Enter the job in `folder` if it has finished. Its summary is read, unless it is given."""
    with suppress(InputError):  # longer jobs then start afresh
        summary = summary or Summary.read(folder)
        if summary and _is_whole(summary):
            write_text(_family(folder, summary) / str(summary.k), folder.name)


def shorter_jobs(folder: Path, summary: Summary) -> Iterator[tuple[Path, Summary]]:
    """The finished jobs beside `folder` that differ by a smaller K alone, the longest first."""
    family, own = _family(folder, summary), identity(summary.config, without="K")
    lengths = [int(path.name) for path in family.glob("*") if path.name.isdecimal()]
    for k in sorted((k for k in lengths if k < (summary.K or 0)), reverse=True):
        try:
            path = folder.with_name((family / str(k)).read_text(encoding="utf-8"))
            other = Summary.read(path)
        except (InputError, OSError, ValueError):
            continue  # that job reports it
        if (
            other is not None
            and _is_whole(other)
            and other.k == k
            and (other.fingerprint, other.versions) == (summary.fingerprint, summary.versions)
            and (other.began_in_format, other.continued_with) == (summary.began_in_format, [])
            and identity(other.config, without="K") == own
            and (path / CHECKPOINT).exists()
        ):
            yield path, other
