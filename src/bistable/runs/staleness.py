"""Checking that the data and the user's code have not changed since a stored run was trained."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bistable.core.errors import Caution, InputError
from bistable.migrations.python_runs import hash_as_stored
from bistable.runs.summary import Summary

# Rounding, thread counts and library versions change a number by less than this relative amount.
TOLERANCE = 1e-4
# The keys of an encoding that describe the columns themselves, and not how a file was saved.
MEANING = ("name", "unit", "levels", "mean", "scale")
CURE = "To compute all of it with today's code, choose another folder."


def require_same_data(earlier: Summary, now: Summary, folder: Path) -> None:
    """Raise InputError if the stored run `earlier` was trained on other data than `now` has."""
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
    changes = [what for what, has_changed in changed.items() if has_changed]
    if changes:
        raise InputError(
            f"{folder} holds a run on other data: their {changes[0]} "
            "have changed. Restore the data to continue it, or choose another folder."
        )


def _agree(then: Any, now: Any, matters: bool = False) -> Iterator[bool]:
    """Yield, for each value within two encodings, whether it agrees or does not matter.

    Only values under the keys in `MEANING` matter. A key that only one release writes is skipped.
    """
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
    edited = [name for name in names if _hashes_differ(name, then[name], now[name])]
    return [f"{name} has been edited" for name in edited]


def _changed_losses(earlier: Summary, now: Summary) -> list[str]:
    """Return a phrase for each loss that has other values in today's probe."""
    phrases = []
    for name, old in earlier.probe.items():
        new = now.probe.get(name, old)
        if len(new) != len(old) or math.dist(old, new) > TOLERANCE * math.hypot(*old):
            loss = name.split(" on ")[0]  # as in "inner loss on cpu"
            phrases.append(f"your code gives another {loss} than it did")
    if phrases and has_built_model(now):
        cause = "as it does if the module starts from other weights, such as unseeded ones"
        return [f"{phrase}, {cause}" for phrase in phrases]
    return phrases


def has_built_model(summary: Summary) -> bool:
    """Return whether the model was given as a module, which brings its own initial weights."""
    return "_repr_" in (summary.config.get("model") or {})


def _mends_a_crash(earlier: Summary, now: Summary) -> bool:
    """Return whether the run had crashed, and the probe shows that its losses are as they were."""
    is_probed = bool(earlier.probe) and earlier.probe.keys() <= now.probe.keys()
    return earlier.status == "failed" and is_probed and not _changed_losses(earlier, now)


def _hashes_differ(name: str, old: str, new: str) -> bool:
    """Return whether two hashes of the code of `name` show an edit.

    A hash of bytecode starts with Python's version and a colon, and is compared only with hashes of
    the same version.
    """
    new = hash_as_stored(name, old, new)
    return old not in (new, "mixed") and old.rpartition(":")[0] == new.rpartition(":")[0]


def require_same_code(earlier: Summary, now: Summary, folder: Path) -> None:
    """Raise InputError if the user's code was edited since the stored run `earlier`.

    An edit is let through if the user sets `accept_edits`, or if it mends a crash and leaves the
    probe's losses unchanged. `earlier` then gets a warning. Unless an error is raised, `earlier`
    takes over the hashes and the probe of `now`.
    """
    steps = f"steps up to k = {earlier.k}"
    changes = edits(earlier, now) + _changed_losses(earlier, now)[:1]
    if found := "; ".join(dict.fromkeys(changes)):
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


def other_code_warnings(summary: Summary) -> list[Caution]:
    """Return the run's warnings that some of its steps were computed by other code.

    These warnings stay with the run when it is resumed.
    """
    return [Caution(text) for text in summary.warnings if text.endswith(CURE)]
