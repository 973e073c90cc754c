"""Refusing the keys of `data`, and the names in `data.allow`, that would have no effect."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from bistable.core.errors import InputError
from bistable.data.doubts import check_allowed
from bistable.data.samples import Role
from bistable.plugins.files.reading import Reading, start

_COMMON_KEYS = "document holdout seed verbatim allow root earlier_rules"
_COMMON_DOUBTS = "classes copies documents grouped placeholders spellings unlabelled"
#: The keys that each reader uses besides the common ones.
READER_KEYS = {
    "table": "label id trusted group task text embed drop keep categorical encoding separator "
    "header quotes decimal sheet",
    "arrays": "inputs label id trusted task standardise",
    "folder": "size channels embed",
}
#: The doubts that each reader can raise besides the common ones.
READER_DOUBTS = {
    "table": "categories codes extremes formulas lists quotes restated sheets short_rows strays "
    "units unspaced",
    "arrays": "extremes restated strays units",
    "folder": "depth images sets",
}


def start_reader(kind: str, keys: Mapping[str, Any], paths: Mapping[Role, Path]) -> Reading:
    """Return the `Reading` of `data=<kind>`. Raise InputError for a key that it would ignore."""
    reading, default = start(**keys), Reading()
    if reading.earlier_rules:
        return reading
    used = f"{_COMMON_KEYS} {READER_KEYS[kind]}".split()
    for field in fields(Reading):
        if field.name not in used and getattr(reading, field.name) != getattr(default, field.name):
            refuse_idle(reading, field.name, f"data={kind} does not use it")
    check_allowed(reading.allow, doubts_of(kind), f"data={kind}")
    if reading.holdout not in (0, default.holdout) and (Role.TRUSTED in paths or reading.trusted):
        refuse_idle(reading, "holdout", "trusted rows are given, so none need to stand in")
    if "unspaced" in reading.allow and (reading.embed or not reading.text):
        refuse_idle(reading, "allow=unspaced", "it is for data.text without data.embed")
    return reading


def doubts_of(kind: str) -> Collection[str]:
    """Return the names that `data.allow` takes for one reader."""
    return f"{_COMMON_DOUBTS} {READER_DOUBTS[kind]}".split()


def refuse_idle(reading: Reading, key: str, reason: str, cure: str = "Remove it.") -> None:
    """Raise InputError because `data.<key>` would have no effect.

    A run that an earlier release stored is let through, so that it can continue.
    """
    if not reading.earlier_rules:
        raise InputError(f"data.{key} would have no effect: {reason}. {cure}")
