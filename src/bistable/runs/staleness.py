"""Whether a stored run is still that of today's data and code."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bistable.core.errors import Caution, InputError
from bistable.core.user_code import source_hash
from bistable.runs.summary import Summary

# Rounding, threads and libraries move a number by less than this share.
TOLERANCE = 1e-4
# What an encoding says of the columns themselves, and not of how a file was saved.
MEANING = ("name", "unit", "levels", "mean", "scale")
CURE = "To compute all of it with today's code, choose another folder."


def require_same_data(earlier: Summary, now: Summary, folder: Path) -> None:
    then, data = earlier.data, now.data
    changed = {
        "values": earlier.fingerprint != now.fingerprint,
        "ids": then.ids not in (None, data.ids),
        "class names": then.classes != data.classes,
        "source names": then.groups != data.groups,
        "column names or units": not all(_agree(then.encoding, data.encoding)),
        "sets' sizes": then.sizes != data.sizes,
    }
    for name in then.options.keys() & data.options.keys():
        changed[f"values of `{name}`"] = then.options[name] != data.options[name]
    if any(changed.values()):
        raise InputError(
            f"{folder} holds a run on other data: their {max(changed, key=changed.__getitem__)} "
            "have changed. Restore the data to continue it, or choose another folder."
        )


def _agree(then: Any, now: Any, matters: bool = False) -> Iterator[bool]:
    """A key that only one release writes is passed over."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() & now.keys():
            yield from _agree(then[key], now[key], key in MEANING)
    elif isinstance(then, list) and isinstance(now, list):
        for pair in zip(then, now, strict=False):
            yield from _agree(*pair, matters)
    elif matters and isinstance(then, float) and isinstance(now, float):
        yield math.isclose(then, now, rel_tol=TOLERANCE, abs_tol=1e-7)
    else:
        yield not matters or then == now


def edits(earlier: Summary, now: Summary) -> list[str]:
    """Return a phrase for each change in the user's code between two launches."""
    edited = edited_code(earlier.code | earlier.parts, now.code | now.parts)
    return edited or _changed_losses(earlier, now)[:1]


def edited_code(then: dict[str, str], now: dict[str, str]) -> list[str]:
    """Return a phrase for each name whose hash of code has changed."""
    names = sorted(then.keys() & now.keys())
    return [f"{name} has been edited" for name in names if _differ(name, then[name], now[name])]


def _changed_losses(earlier: Summary, now: Summary) -> list[str]:
    """Return a phrase for each loss that has other values in today's probe."""
    return [
        f"your code gives another {name.split(' on ')[0]} than it did"
        for name, old in earlier.probe.items()
        if len(new := now.probe.get(name, old)) != len(old)
        or math.dist(old, new) > TOLERANCE * math.hypot(*old)
    ]


def _mends_a_crash(earlier: Summary, now: Summary) -> bool:
    """Return whether the run had crashed, and the probe shows that its losses are as they were."""
    is_probed = bool(earlier.probe) and earlier.probe.keys() <= now.probe.keys()
    return earlier.status == "failed" and is_probed and not _changed_losses(earlier, now)


def _differ(name: str, old: str, new: str) -> bool:
    """Bytecode compares only within the version of Python that precedes the colon."""
    if name.startswith("__main__.") and ":" not in old:  # format 2 hashed the script's file
        new = source_hash(sys.modules["__main__"])
    return old not in (new, "mixed") and old.rpartition(":")[0] == new.rpartition(":")[0]


def require_same_code(earlier: Summary, now: Summary, folder: Path) -> None:
    """Refuse a run whose code has been edited, unless the edit is accepted or mends a crash.

    Either leaves `earlier` with a warning.
    """
    steps = f"steps up to k = {earlier.k}"
    if found := "; ".join(dict.fromkeys(edits(earlier, now) + _changed_losses(earlier, now)[:1])):
        if not (now.config.get("accept_edits") or _mends_a_crash(earlier, now)):
            raise InputError(
                f"{folder} holds a run of other code: {found}. {CURE} To keep its {steps} all "
                "the same, set accept_edits=true."
            )
        earlier.say([Caution(f"The {steps} are of other code: {found}. {CURE}")])
    if unknown := ", ".join(now.code.keys() - earlier.code.keys()):
        lack = f"a record of the code of {unknown}, and without state in its attributes"
        earlier.say([Caution(f"The {steps} were stored without {lack}. {CURE}")])
    earlier.code, earlier.parts, earlier.probe = now.code, now.parts, now.probe


def of_other_code(summary: Summary) -> list[Caution]:
    """The warnings that some of its steps are. They stay with the run."""
    return [Caution(text) for text in summary.warnings if text.endswith(CURE)]
