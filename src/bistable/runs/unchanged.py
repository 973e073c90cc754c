"""Telling from hashes of files alone that nothing has changed since a run was trained.

To check a run against today's data and code, a launch must import PyTorch and read the data. That
check can only come out as before if the same programs read the same bytes. Wherever that cannot be
shown, such as with a user's own code, the launch makes the whole check.
"""

import hashlib
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from bistable.core.registry import BUILT_IN, plugins
from bistable.core.user_code import VERSIONED, targets_in
from bistable.runs.identity import INCIDENTAL

PACKAGE = Path(__file__).parents[1]
# The sources of data that read no file outside the package.
BUNDLED = tuple(
    f"bistable.data.datasets.{name}"
    for name in ("mnist.mnist10k", "small_digits.", "synthetic.", "gridworld.")
)


def inputs_hash(config: Mapping[str, Any], home: Path) -> str | None:
    """Return a hash of all files that decide a job's data and code, or None if any is unknown.

    Args:
        config: The job's config.
        home: The directory in which relative paths to data start.
    """
    targets = targets_in({key: value for key, value in config.items() if key not in INCIDENTAL})
    has_own_code = any(target.split(".")[0] not in VERSIONED for target in targets)
    if has_own_code or has_own_report(config):
        return None
    if (files := _data_files(config)) is not None:
        with suppress(OSError, RuntimeError):  # the reader will say what is wrong with the path
            paths = [home / path.expanduser() for path in files]
            if all(path.is_file() for path in paths):  # a pipe could be read only once
                return files_hash(paths)
    return None


def has_own_report(config: Mapping[str, Any]) -> bool:
    """Return whether a user's figure or an installed plugin has a part in a job's report."""
    return "." in config["figure"] or any(each.name not in BUILT_IN for each in plugins(config))


def _data_files(config: Mapping[str, Any]) -> list[Path] | None:
    """Return the files outside the package that a job's data come from, or None if not known."""
    if len(list(targets_in(config["data"]))) != 1:
        return None
    source = config["data"].get("source", {})
    if str(source.get("_target_")).startswith(BUNDLED):
        return []
    answers = (plugin.data_files(source) for plugin in plugins(config))
    return next((list(files) for files in answers if files is not None), None)


def files_hash(paths: Iterable[Path], *more: object) -> str:
    """Return a hash of these files' names and contents, of the installed programs and of `more`."""
    return _hash([_installation(), [(path.name, _content(path)) for path in paths], more])


@cache
def _installation() -> str:
    """Return a hash of bistable's own files, and of the versions of Python and of all packages."""
    files = [path for path in PACKAGE.rglob("*.*") if "__pycache__" not in path.parts]
    packages = {path.name for folder in sys.path for path in Path(folder).glob("*.dist-info")}
    contents = sorted(_content(path) for path in files if path.is_file())
    return _hash([sys.version, sorted(packages), contents])


def _content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
