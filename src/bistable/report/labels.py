"""The user's own names for keys, values and metrics, in figures and `results.tex`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bistable.core.errors import InputError, did_you_mean, escape_control_characters
from bistable.report import names
from bistable.runs.files import COSTS
from bistable.runs.reading import IGNORED

if TYPE_CHECKING:
    from bistable.report.sweep import Sweep

# A figure's heading names these keys even where all jobs agree on them.
IN_HEADINGS = ("solver", "problem", "data", "model", "hypergradient", "T", "K", "data.n_val")


@dataclass(frozen=True)
class Labels:
    """Texts that replace the usual names.

    Attributes:
        of_names: For keys, metrics and axes.
        of_values: For a key with one of its values.
    """

    of_names: Mapping[str, str] = field(default_factory=dict)
    of_values: Mapping[tuple[str, Any], str] = field(default_factory=dict)


def resolve_labels(sweep: Sweep, given: Mapping[str, str]) -> Labels:
    """Find what each name of the `given` labels stands for. Raise `InputError` if it is unclear."""
    keys = list(dict.fromkeys([*sweep.table_keys, *IN_HEADINGS]))
    known = [*keys, *sweep.metrics, *sweep.accuracies, "k", "K·T", "k/K", *COSTS, "job", "status"]
    values = _values(sweep, keys)
    of_names, of_values = {}, {}
    for name, text in given.items():
        name, text = str(name), escape_control_characters(str(text).strip())
        if not text:
            raise InputError(f"The label of {name} is empty. Give a text, as in {name}=TEXT.")
        if name in known:
            of_names[name] = text
        elif len(meanings := values.get(name, [])) == 1:
            of_values[meanings[0]] = text
        elif meanings:
            choices = names.joined([f"{key}:{name}" for key, _ in meanings])
            raise InputError(f"Several keys have the value {name}. Label {choices} one by one.")
        else:
            raise InputError(
                f"The label for {name!r} names no key, value or metric that this report shows."
                f"{did_you_mean(name, [*known, *values])} {_examples(sweep)}"
            )
    _refuse_equal_labels(sweep, of_values)
    return Labels(of_names, of_values)


def _values(sweep: Sweep, keys: list[str]) -> dict[str, list[tuple[str, Any]]]:
    """Return the keys and values that each way of writing a value can mean.

    A value is written as it was typed or as the report shows it, alone or as KEY:VALUE. Alone, it
    means a key that varies if any such has it.
    """
    meanings: dict[str, dict[tuple[str, Any], None]] = {}
    for key in keys:
        for value in sweep.values(key):
            if value == IGNORED or not any(key in run.settings for run in sweep.runs):
                continue
            typed = "null" if value is None else str(value)
            spellings = {typed, sweep.short(key, value)}
            if isinstance(value, bool | float):
                spellings.add(typed.lower().removesuffix(".0"))
            for spelling in spellings:
                meanings[f"{key}:{spelling}"] = {(key, value): None}
                if key in sweep.table_keys or spelling not in meanings:
                    meanings.setdefault(spelling, {})[key, value] = None
    return {name: list(each) for name, each in meanings.items()}


def _examples(sweep: Sweep) -> str:
    """Return a sentence with a name of each kind that this sweep has."""
    key = next(iter(sweep.table_keys), "solver")
    value = f"{key}:{sweep.values(key)[0]}"
    return f"Name a key such as {key}, a value such as {value}, or a metric such as val_loss."


def _refuse_equal_labels(sweep: Sweep, of_values: Mapping[tuple[str, Any], str]) -> None:
    """Raise `InputError` if two values of a key would have one name, and so one legend entry."""
    for (key, value), text in of_values.items():
        for other in sweep.values(key):
            if other != value and of_values.get((key, other), sweep.short(key, other)) == text:
                raise InputError(
                    f"{key}:{value} and {key}:{other} would both be called {text!r}. "
                    "Give them different labels."
                )
