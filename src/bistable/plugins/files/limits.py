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
_PART = "Use a part of the data."

PathLike = str | Path
Given = PathLike | None
KEYS = {Role.TRAIN: "train", Role.TRUSTED: "val", Role.TEST: "test"}


def locate_sets(train: Given, val: Given, test: Given, folder: bool = False) -> dict[Role, Path]:
    """The path of each set that was given."""
    if train is None:
        what = "folder" if folder else "file"
        raise InputError(f"No training data was given. Name its {what} with data.train=PATH.")
    given = {role: p for role, p in zip(Role, (train, val, test), strict=True) if p is not None}
    return {role: locate(path, f"data.{KEYS[role]}", folder) for role, path in given.items()}


def locate(path: PathLike, key: str, folder: bool | None = False) -> Path:
    """The file, the folder or (for `folder=None`) either, that the setting `key` names."""
    if not isinstance(path, str | int | Path):
        raise InputError(
            f"{key} must be one path, not {path}. Quote a path that has commas or brackets: "
            f"\"{key}='a, b.csv'\"."
        )
    found = Path(str(path))
    try:
        found = found.expanduser()
        if not found.exists():
            beside = [p.name for p in found.parent.iterdir()] if found.parent.is_dir() else []
            hint = did_you_mean(found.name, beside)
            raise InputError(f"{found.absolute()} does not exist. Check {key}.{hint}")
    except (OSError, RuntimeError) as error:
        raise InputError(f"{found} cannot be opened ({error}). Check {key}.") from error
    if folder and not found.is_dir():
        raise InputError(f"{found} is a file, and {key} needs a folder with data=folder.")
    if folder is False and not found.is_file():
        raise InputError(f"{found} is not a file. Check {key}, or read images with data=folder.")
    return found


def check_file(path: Path) -> None:
    """Refuse a file that is empty or too large, as it lies or once it is unzipped."""
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path} is empty. Save the data again.")
    check_bytes(path, size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_bytes(path, sum(member.file_size for member in archive.infolist()))


def check_bytes(name: PathLike, size: int, cure: str = _PART) -> None:
    _check(f"{name}, when read,", size, MAX_BYTES, "bytes", cure)


def check_shape(name: PathLike, rows: int, columns: int = 1, wide: bool = False) -> None:
    """Refuse too many rows, values or, unless the data may be `wide`, columns."""
    _check(name, rows, MAX_ROWS, "rows")
    _check(name, 0 if wide else columns, MAX_COLUMNS, "columns")
    _check(name, rows * columns, MAX_CELLS, "values")


def _check(name: PathLike, count: int, limit: int, what: str, cure: str = _PART) -> None:
    if count > limit:
        raise InputError(f"{name} has {count:,} {what} or more, and the limit is {limit:,}. {cure}")
