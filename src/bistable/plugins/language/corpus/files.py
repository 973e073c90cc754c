"""Finding the files of a set of text, the source that each belongs to, and its format."""

import json
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from bistable.core.errors import InputError
from bistable.data.strata import check_source_count
from bistable.plugins.files.folder import files_below, visible
from bistable.plugins.files.packed import open_unpacked, unpacked_name
from bistable.plugins.files.phrases import listing
from bistable.plugins.files.reading import Reading
from bistable.plugins.files.table.nested import field_of

SEPARATED, WORKBOOKS = {".csv", ".tsv"}, {".xlsx", ".xlsm"}
JSON_LINES, PARQUET = {".jsonl", ".ndjson", ".json"}, {".parquet", ".pq"}
TABLES = SEPARATED | WORKBOOKS | JSON_LINES | PARQUET
# The format of any file that is no table, whatever its suffix.
PLAIN_TEXT = ".txt"
# The bytes of a file's first line that are read to see whether it is a JSON object.
LONGEST_RECORD = 2**26

#: The files of each source, by the source's name.
Sources = dict[str, list[Path]]


def sources_in(path: Path, key: str, reading: Reading) -> Sources:
    """Return the files of the set `data.<key>`, grouped by source.

    Each file or sub-folder of `path` is one source. A file's source is named without its suffix,
    unless two sources would then have the same name. If `path` is a file, it is the only source.
    """
    if not path.is_dir():
        return {unpacked_name(path).stem: [path]}
    try:
        entries = sorted(entry for entry in path.iterdir() if visible(entry.name))
    except OSError as error:
        raise InputError(f"{path} cannot be listed ({error.strerror}). Allow reading it.") from None
    entries = [entry for entry in entries if not _is_skipped(entry, reading) or entry.is_dir()]
    if key == "train" and not reading.group:
        check_source_count(len(entries))

    files_of, skipped = {entry: list[Path]() for entry in entries}, []
    for file in files_below(path):
        if _is_skipped(file, reading):
            skipped.append(file.relative_to(path))
        else:
            files_of[path / file.relative_to(path).parts[0]].append(file)
    if skipped:
        reading.note(f"{path}: skipped {listing(skipped, 5)} (data.skip).")
    if not entries:
        raise InputError(
            f"{path} is an empty folder. Put the text into it, or check data.{key} and data.skip."
        )

    names = {e: e.name if e.is_dir() else unpacked_name(e).stem for e in entries}
    uses = Counter(names.values())
    return {name if uses[name] == 1 else e.name: files_of[e] for e, name in names.items()}


def _is_skipped(path: Path, reading: Reading) -> bool:
    """Return whether the file's name matches a pattern in `data.skip`, in any case."""
    return any(fnmatchcase(path.name.lower(), pattern.lower()) for pattern in reading.skip)


def kind_of(path: Path, reading: Reading) -> str:
    """Return the suffix that decides how a file is read: one of `TABLES`, or `PLAIN_TEXT`."""
    suffix = unpacked_name(path).suffix.lower()
    if suffix in TABLES:
        return suffix
    record = _first_record(path) if reading.json_lines else None
    if record is None:
        return PLAIN_TEXT
    name = reading.text or "text"
    has_text = name in record or field_of(record, name) is not None
    # Under another ending, such as .ipynb, an object without that field is itself the text.
    return ".jsonl" if has_text or not suffix else PLAIN_TEXT


def _first_record(path: Path) -> dict[str, object] | None:
    """Return the JSON object on the file's first line, or None if that line is not one."""
    try:
        with open_unpacked(path) as file:
            if b"{" not in file.peek(8)[:8]:
                return None
            record = json.loads(file.readline(LONGEST_RECORD))
    except (OSError, ValueError, RecursionError):  # reading it as text will tell what is wrong
        return None
    return record if isinstance(record, dict) else None


def refuse_idle_keys(sets: Sequence[Sources], reading: Reading) -> None:
    """Raise InputError for a key of `data` that no file would use. `sets[0]` is for training."""
    train, *targets = ([file for files in each.values() for file in files] for each in sets)
    everywhere = [file for files in (train, *targets) for file in files if file.is_file()]
    if reading.group and not any(kind_of(f, reading) in TABLES for f in train if f.is_file()):
        raise InputError(
            f"data.group={reading.group} names a column, but data.train holds no table. Remove "
            "data.group: each file or sub-folder of that folder is one source."
        )
    used_by = {
        "text": ("tables", TABLES),
        "document": ("tables", TABLES),
        "separator": ("CSV and TSV files", SEPARATED),
        "quotes": ("CSV and TSV files", SEPARATED),
        "header": ("CSV and TSV files and workbooks", SEPARATED | WORKBOOKS),
        "sheet": ("workbooks", WORKBOOKS),
        "encoding": ("files of text", SEPARATED | JSON_LINES | {PLAIN_TEXT}),
    }
    for key, (title, kinds) in used_by.items():
        if getattr(reading, key) is None:
            continue
        if not any(kind_of(file, reading) in kinds for file in everywhere):
            raise InputError(
                f"data.{key} is for {title}, and these data have none. Remove data.{key}, or "
                "give each table its usual ending, such as .csv or .jsonl."
            )
