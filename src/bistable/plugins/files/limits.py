"""Finding a user's files, and refusing those that are too large before they are read."""

import zipfile
from pathlib import Path

from bistable.core.errors import InputError, did_you_mean
from bistable.data.samples import Role

MAX_BYTES = 4 * 2**30
MAX_ROWS = 5_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 500_000_000
MAX_CLASSES = 10_000
# A file with fewer rows than this is too short to show that it is unlike the training file.
SHORT_FILE = 5
_USE_LESS = "Use a part of the data."

PathLike = str | Path
OptionalPath = PathLike | None
#: The key of `data` that names each set's file.
SET_KEYS = {Role.TRAIN: "train", Role.TRUSTED: "val", Role.TEST: "test"}


def locate_sets(
    train: OptionalPath, val: OptionalPath, test: OptionalPath, folder: bool = False
) -> dict[Role, Path]:
    """Return the path of each set that was given. With `folder`, each must be a folder."""
    if train is None:
        what = "folder" if folder else "file"
        raise InputError(f"No training data was given. Name its {what} with data.train=PATH.")
    given = {role: p for role, p in zip(Role, (train, val, test), strict=True) if p is not None}
    return {role: locate(path, f"data.{SET_KEYS[role]}", folder) for role, path in given.items()}


def locate(path: PathLike, key: str, folder: bool | None = False) -> Path:
    """Return the path that the user gave. Raise InputError if it is absent or of the wrong kind.

    Args:
        path: The user's value, which may start with `~`.
        key: What messages call the setting, such as "data.train".
        folder: True requires a folder, False requires a file, and None accepts either.
    """
    if not isinstance(path, str | int | Path):
        raise InputError(
            f"{key} must be one path, not {path}. Quote a path that has commas or brackets: "
            f"\"{key}='a, b.csv'\"."
        )
    location = Path(str(path))
    try:
        location = location.expanduser()
        if not location.exists():
            siblings = (
                [p.name for p in location.parent.iterdir()] if location.parent.is_dir() else []
            )
            hint = did_you_mean(location.name, siblings)
            raise InputError(f"{location.absolute()} does not exist. Check {key}.{hint}")
    except (OSError, RuntimeError) as error:
        raise InputError(f"{location} cannot be opened ({error}). Check {key}.") from error
    if folder and not location.is_dir():
        raise InputError(f"{location} is a file, and {key} needs a folder with data=folder.")
    if folder is False and not location.is_file():
        raise InputError(f"{location} is not a file. Check {key}, or read images with data=folder.")
    return location


def check_file(path: Path) -> None:
    """Raise InputError if a file is empty, or too large on disk or once it is unzipped."""
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path} is empty. Save the data again.")
    check_bytes(path, size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_bytes(path, sum(member.file_size for member in archive.infolist()))


def check_bytes(name: PathLike, size: int, cure: str = _USE_LESS) -> None:
    """Raise InputError if the data called `name` take more than `MAX_BYTES`."""
    _check_limit(f"{name}, when read,", size, MAX_BYTES, "bytes", cure)


def check_shape(name: PathLike, rows: int, columns: int = 1, wide: bool = False) -> None:
    """Raise InputError for too many rows, columns or values. `wide` lifts the limit on columns."""
    _check_limit(name, rows, MAX_ROWS, "rows")
    _check_limit(name, 0 if wide else columns, MAX_COLUMNS, "columns")
    _check_limit(name, rows * columns, MAX_CELLS, "values")


def _check_limit(name: PathLike, count: int, limit: int, what: str, cure: str = _USE_LESS) -> None:
    if count > limit:
        raise InputError(f"{name} has {count:,} {what} or more, and the limit is {limit:,}. {cure}")
