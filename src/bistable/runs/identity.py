"""Deciding whether two configs describe the same run, so that one may resume the other."""

import json
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bistable.core.errors import InputError
from bistable.core.object_code import target_hashes
from bistable.core.settings import HALF
from bistable.core.user_code import targets_in
from bistable.migrations.configs import complete_config
from bistable.migrations.python_runs import is_real_difference
from bistable.runs.files import CHECKPOINT, MANIFEST, METRICS, SUMMARY
from bistable.runs.summary import Description, Summary

# The keys that say what the report shows. The latest launch sets them, for finished jobs too.
SHOWN = ("report", "figure", "pool")
# The keys that change where and how fast a run happens and what is shown of it, but not what it
# computes. The one exception is `trainer.precision` when it asks for half precision.
INCIDENTAL = (
    *("threads", "device", "checkpoint_every", "trainer", "debug", "data.root", "data.source.root"),
    *("logger", "objective", "accept_edits", "tune", "tuning", "check_model", *SHOWN),
    "data.workers",
)
_INCIDENTAL_PREFIXES = tuple(f"{key}." for key in INCIDENTAL)

Differences = dict[str, tuple[Any, Any]]


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a nested config as a flat dictionary with dotted keys, such as `inner.lr`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def key_of(override: str) -> str:
    """Return the key that an override sets, without `+` or `~`."""
    return override.lstrip("+~").partition("=")[0]


def is_incidental(key: str) -> bool:
    """Return whether a dotted key leaves the results as they are."""
    return f"{key}.".startswith(_INCIDENTAL_PREFIXES) and key != "trainer.precision"


def identity(config: Mapping[str, Any], without: str = "") -> dict[str, Any]:
    """Return the value of each dotted key that can change the results, except for `without`."""
    flat = flatten(complete_config(dict(config)))
    if flat.get("trainer.precision") != HALF:  # the other precisions follow the dtype
        flat.pop("trainer.precision", None)
    if flat.get("data.imbalance") == 1 or not flat.get("data.thin_after_split"):
        flat.pop("data.thin_after_split", None)  # it counts only where it thins a set
    return {key: value for key, value in flat.items() if key != without and not is_incidental(key)}


def signature(config: Mapping[str, Any], without: str = "") -> str:
    """Return the config's `identity` as a string, by which equal configs can be looked up."""
    return json.dumps(identity(config, without), sort_keys=True, default=str)


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> Differences:
    """Return both values of each key that can change the results and differs.

    A key that one config lacks has the value None there.
    """
    one, other = identity(one), identity(other)
    return _unequal(one, other, one | other)


def _unequal(one: Mapping[str, Any], other: Mapping[str, Any], keys: Iterable[str]) -> Differences:
    pairs = {key: (one.get(key), other.get(key)) for key in keys}
    # NaN differs from itself, but its text does not.
    return {key: (a, b) for key, (a, b) in pairs.items() if a != b and repr(a) != repr(b)}


def earlier_summary(folder: Path, job: Description) -> Summary | None:
    """Return the summary of the run that `folder` holds, if any. Refuse a run of another job."""
    if (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} holds a sweep. Continue it with `{resume_command(folder)}`, or choose "
            "another folder for this run."
        )
    summary = Summary.read(folder)
    if not any((folder / name).exists() for name in (CHECKPOINT, METRICS)):
        return None
    if summary is None:
        raise InputError(f"{folder} holds results without a {SUMMARY}. Choose another folder.")
    if differing := _differences_from(summary, job):
        raise InputError(_other_config_message(folder, summary, differing))
    return summary


def _other_config_message(folder: Path, stored: Summary, differing: Differences) -> str:
    """Return the message that refuses a folder whose run has another config."""
    named = [f"{key} is {there} there and {here} here" for key, (there, here) in differing.items()]
    cure = "Launch the same config to continue it"
    if stored.command:
        is_in_sweep = (folder.parent / MANIFEST).exists()
        cure = f"Continue it with `{resume_command(folder.parent if is_in_sweep else folder)}`"
    message = (
        f"{folder} holds a run with another config: {'; '.join(named[:6])}. "
        f"{cure}, or choose another folder."
    )
    if "repeats" in differing:
        message += _advice_on_repeats(folder, stored.config)
    return message


def _differences_from(stored: Summary, job: Description) -> Differences:
    """Return how `job` differs from the stored run, in its config or else in its attributes."""
    found = differences(stored.config, job.config)
    attributes = job.attributes if isinstance(job, Summary) else {}
    if stored.lacks_arguments:
        then, now = identity(stored.config), identity(job.config)
        found = {
            key: pair
            for key, pair in found.items()
            if is_real_difference(key, then, now, attributes)
        }
    shared = [path for path in attributes if path in stored.attributes]
    return found or _unequal(stored.attributes, attributes, shared)


def resume_command(folder: Path) -> str:
    """Return the shell command that resumes the run or sweep in `folder`."""
    return shlex.join(["bistable", "--resume", str(folder)])


def _advice_on_repeats(folder: Path, stored: Mapping[str, Any]) -> str:
    """Return a sentence on how to get more repeats, since a stored run cannot add any."""
    cure = (
        "resume the sweep with 'seed=range(4)' pool=seed"
        if (folder.parent / MANIFEST).exists()
        else "run other seeds elsewhere, and join them by bistable-report A B --out C --pool seed"
    )
    return f" To add repeats, keep repeats={stored['repeats']} and {cure}."


def code_hashes(config: Mapping[str, Any]) -> dict[str, str]:
    """Return a hash of the code of each `_target_` outside bistable that affects the results."""
    return target_hashes(targets_in({k: v for k, v in config.items() if k not in INCIDENTAL}))
