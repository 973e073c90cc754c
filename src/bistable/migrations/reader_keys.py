"""The keys of `data` that each reader of users' files is given."""

from copy import deepcopy
from typing import Any

_FIRST = ("train", "val", "test", "holdout", "root")
_ADDED = {"verbatim": False, "allow": ["all"]}
#: The keys that a reader has always had, and those that it has gained, each with the value that
#: does what earlier releases did.
READERS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "bistable.plugins.files.arrays.read_arrays": (
        (*_FIRST, "label", "id", "trusted", "inputs"),
        _ADDED | {"task": None, "standardise": True, "document": None},
    ),
    "bistable.plugins.language.corpus.reader.read_corpus": (
        (
            *("train", "val", "test", "root", "text", "group", "document", "window", "tokenizer"),
            *("max_windows", "encoding", "separator", "header", "quotes", "sheet", *_ADDED),
        ),
        {"special_tokens": False, "json_lines": False, "skip": []},
    ),
    "bistable.plugins.files.folder.read_folder": (
        (*_FIRST, "size", "channels"),
        _ADDED | {"embed": None, "document": None},
    ),
    "bistable.plugins.files.table.reader.read_table": (
        (*_FIRST, "label", "id", "trusted", "drop", "decimal", "sheet"),
        _ADDED
        | {"keep": [], "categorical": [], "group": None, "document": None}
        | dict.fromkeys(["task", "text", "embed", "encoding", "separator", "header", "quotes"]),
    ),
}


def complete(data: dict[str, Any]) -> None:
    """Give a config's `data` the keys that it lacks, and hand them on to its `source`."""
    source = data.get("source") or {}
    first, added = READERS.get(source.get("_target_", ""), ((), {}))
    for key, value in added.items():
        data.setdefault(key, source.get(key, deepcopy(value)))
    for key in filter(data.__contains__, (*first, *added)):
        source.setdefault(key, data[key])


def keep_earlier_rules(data: dict[str, Any]) -> None:
    """Mark the `data` of a run of formats 1 to 3, so that they are read as its release read them.

    That concerns tables, arrays, folders and the user's own sources. The mark is a key of its own,
    so it holds even where the user's config file sets `data.allow`.
    """
    source = data.get("source") or {}
    target = str(source.get("_target_", "bistable."))
    if target in READERS and not target.endswith("read_corpus"):
        data["earlier_rules"] = source["earlier_rules"] = True
    elif not target.startswith("bistable."):
        data["earlier_rules"] = True
        data.setdefault("allow", [])
