"""Overrides as Hydra writes them, such as `T=4`, `+model.width=32` and `~outer.schedule`."""

from collections.abc import Iterable

from bistable.runs.identity import is_incidental, key_of

#: One job's values, by their keys as they are written.
Overrides = dict[str, str]


def is_hydras(override: str) -> bool:
    """Return whether an override is for Hydra itself, and not for the job."""
    return key_of(override).startswith(("hydra.", "hydra/"))


def changes_results(override: str) -> bool:
    """Return whether an override can change a job's results, unlike `threads` or `hydra.*`."""
    return not is_hydras(override) and not is_incidental(key_of(override))


def essentials(overrides: Iterable[str]) -> frozenset[str]:
    """Return the overrides that can change results. Two jobs with equal ones ask for the same."""
    return frozenset(each.lstrip("+") for each in overrides if changes_results(each))


def as_dict(overrides: Iterable[str]) -> Overrides:
    """Turn a list of `key=value` overrides into a dict. Keys keep their `+` or `~`."""
    return {key: value for key, _, value in (each.partition("=") for each in overrides)}


def as_list(job: Overrides) -> list[str]:
    """Turn a dict of overrides back into the list that Hydra takes."""
    return [key if key.startswith("~") else f"{key}={value}" for key, value in job.items()]


def replaced(job: Overrides, changes: Overrides) -> Overrides:
    """Return a job with some values changed. A key that it has added with `+` keeps its `+`."""
    result = dict(job)
    for key, value in changes.items():
        if f"+{key}" in result:
            key = f"+{key}"
        result = {k: v for k, v in result.items() if k == key or key_of(k) != key_of(key)}
        result[key] = value
    return result
