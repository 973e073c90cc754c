"""How a job gets the settings that its folder stores, whatever today's defaults are.

A launch follows one rule: a job whose overrides equal a stored job's takes the stored config. Any
other job is refused in a folder with older defaults, and only `--resume` can add it there.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from bistable.cli.config.overrides import essentials
from bistable.cli.config.schema import packaged_defaults
from bistable.cli.progress import warn
from bistable.cli.stored_launch import require_trust, untrusted_in
from bistable.core.errors import InputError
from bistable.runs.identity import INCIDENTAL, differences, flatten, key_of, resume_command
from bistable.runs.summary import Description

#: Returns what these overrides stand for under today's defaults.
Compose = Callable[[list[str]], Description]
_ABSENT = object()


def has_older_defaults(stored: Description) -> bool:
    """Return whether a job was composed from other packaged config files than today's."""
    return stored.defaults != packaged_defaults()


def with_stored_config(job: Description, stored: Description) -> Description:
    """Return `job` with the config of `stored`, if both have the same overrides.

    Keys that change no result, such as `threads`, stay as this launch has them.
    """
    if essentials(job.overrides) != essentials(stored.overrides) or not has_older_defaults(stored):
        return job
    if differences(job.config, stored.config).keys() & job.own_keys:
        return job  # the user's own files have changed, so this is another job
    kept = _copy_of(stored, job.overrides)
    for key in INCIDENTAL:
        # A stored run may not measure today's default objective.
        if key != "objective" or key in map(key_of, job.overrides):
            _copy_key(kept, job, key)
    return kept


def require_no_stored_code(job: Description, today: Description, folder: Path) -> None:
    """Refuse a job whose stored config names untrusted code that the command itself does not."""
    if job is not today:
        typed = map(str, flatten(today.config).values())
        require_trust(untrusted_in(job, folder, typed), folder)


def warn_of_kept_settings(pairs: Iterable[tuple[Description, Description]]) -> None:
    """Name the stored settings that differ from today's. Each pair is (kept, today's)."""
    kept: dict[str, Any] = {}
    for job, today in pairs:
        kept |= {key: value for key, (value, _) in differences(job.config, today.config).items()}
    if shown := [f"{key}={value}" for key, value in kept.items() if ".source." not in key]:
        warn(
            "The defaults have changed since this folder was begun, and it keeps its own "
            f"settings: {', '.join(shown)}. Choose a new folder for today's."
        )


def older_defaults_refusal(folder: Path) -> InputError:
    """Return the error for a launch that would add jobs to a folder with older defaults."""
    return InputError(
        f"{folder} was begun under other defaults than today's, and this command asks for jobs "
        f"that it does not hold. Continue it with `{resume_command(folder)}`, followed by any "
        "values to add, as in K=5000,10000. Or choose another folder."
    )


def nearest(stored: Sequence[Description], overrides: list[str]) -> Description:
    """Return the stored job whose overrides differ least from these."""
    wanted = essentials(overrides)
    return min(stored, key=lambda job: len(essentials(job.overrides) ^ wanted))


def resumed(stored: Description, overrides: list[str], compose: Compose) -> Description:
    """Return a job with the settings of `stored`, changed as the new `overrides` ask.

    `overrides` is the job's complete list, and replaces the stored job's list.
    """
    if set(overrides) == set(stored.overrides):
        return _copy_of(stored, overrides)
    return changed_alike(stored, compose(stored.overrides), compose(overrides))


def changed_alike(stored: Description, before: Description, after: Description) -> Description:
    """Return a copy of `stored` with the changes that lead from `before` to `after`.

    Both are composed under today's defaults: `before` from the stored overrides, and `after` from
    the new ones. So a key that follows another, as `data.source.seed` follows `seed`, changes too.
    """
    job = _copy_of(stored, after.overrides)
    job.config = _patched(job.config, before.config, after.config)
    job.choices = _patched(job.choices, before.choices, after.choices)
    # A value that is asked for may be today's default, and then it is not among those changes.
    for key in map(key_of, set(before.overrides) ^ set(after.overrides)):
        is_same_option = key in after.choices and stored.choices.get(key) == after.choices[key]
        if not is_same_option:
            _copy_key(job, after, key)
        if key.startswith("data."):  # data.KEY is passed on to the reader as data.source.KEY
            _copy_key(job, after, key.replace("data.", "data.source.", 1))
    return job


def _copy_of(stored: Description, overrides: list[str]) -> Description:
    config, choices = deepcopy(stored.config), dict(stored.choices)
    return Description(
        config=config, choices=choices, overrides=overrides, defaults=stored.defaults
    )


def _patched(stored: Any, before: Any, after: Any) -> Any:
    """Apply the differences between `before` and `after` to the nested dict `stored`."""
    if before == after:
        return stored
    sections = stored, before, after
    if not all(isinstance(each, dict) for each in sections):
        return after
    if len({each.get("_target_") for each in sections}) > 1:  # keys of different classes
        return after
    patched = {
        key: _patched(*(each.get(key, _ABSENT) for each in sections)) for key in stored | after
    }
    return {key: value for key, value in patched.items() if value is not _ABSENT}


def _copy_key(job: Description, source: Description, key: str) -> None:
    """Give `job` the value that `source` has for a dotted key, or its choice for a group."""
    if key in source.choices:
        job.choices[key] = source.choices[key]
    *sections, name = key.split(".")
    own: Any = job.config
    other: Any = source.config
    for section in sections:
        own, other = own.get(section), other.get(section)
        if not (isinstance(own, dict) and isinstance(other, dict)):
            return
    if name in other:
        own[name] = deepcopy(other[name])
    else:
        own.pop(name, None)
