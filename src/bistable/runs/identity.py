"""When two jobs are the same run, and when one may continue the other."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bistable.core.errors import InputError
from bistable.core.object_code import target_hashes
from bistable.core.settings import HALF
from bistable.core.user_code import targets_in
from bistable.runs import upgrade
from bistable.runs.files import CHECKPOINT, MANIFEST, METRICS, SUMMARY
from bistable.runs.summary import Summary

# These say what the report shows. The latest launch decides them, for finished jobs too.
SHOWN = ("report", "figure", "pool")
# These change where and how fast a run happens and what is shown of it, not what it computes.
# Half precision is the exception.
INCIDENTAL = (
    *("threads", "device", "checkpoint_every", "trainer", "debug", "data.root", "data.source.root"),
    *("logger", "objective", "accept_edits", "tune", "tuning", *SHOWN),
)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def identity(config: Mapping[str, Any], without: str = "") -> dict[str, Any]:
    ignored = tuple(f"{key}." for key in (*INCIDENTAL, without))
    flat = flatten(upgrade.config(dict(config)))
    kept = {key: value for key, value in flat.items() if not f"{key}.".startswith(ignored)}
    return kept | ({"trainer.precision": HALF} if flat.get("trainer.precision") == HALF else {})


def signature(config: Mapping[str, Any], without: str = "") -> str:
    return json.dumps(identity(config, without), sort_keys=True, default=str)


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The two values of each key that makes these configs two runs. An absent key is None."""
    one, other = identity(one), identity(other)
    pairs = {key: (one.get(key), other.get(key)) for key in one | other}
    return {key: (first, second) for key, (first, second) in pairs.items() if first != second}


def earlier_summary(folder: Path, config: Mapping[str, Any]) -> Summary | None:
    """The summary of the run that `folder` holds, which must be this one."""
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds a sweep. Choose another folder for this run.")
    summary = Summary.read(folder)
    if not any((folder / name).exists() for name in (CHECKPOINT, METRICS)):
        return None
    if summary is None:
        raise InputError(f"{folder} holds results without a {SUMMARY}. Choose another folder.")
    if found := differences(summary.config, config):
        named = [f"{key} is {there} there and {here} here" for key, (there, here) in found.items()]
        raise InputError(
            f"{folder} holds a run with another config: {'; '.join(named[:6])}. "
            "Launch the same config to continue it, or choose another folder."
            + (_more_repeats(folder, summary.config) if "repeats" in found else "")
        )
    return summary


def _more_repeats(folder: Path, stored: Mapping[str, Any]) -> str:
    cure = (
        "launch the sweep with 'seed=range(4)' pool=seed"
        if (folder.parent / MANIFEST).exists()
        else "run other seeds elsewhere, and join them by bistable-report A B --out C --pool seed"
    )
    return f" To add repeats, keep repeats={stored['repeats']} and {cure}."


def code_of(config: Mapping[str, Any]) -> dict[str, str]:
    """A hash of the code of each `_target_` outside the package that affects the results."""
    return target_hashes(targets_in({k: v for k, v in config.items() if k not in INCIDENTAL}))
