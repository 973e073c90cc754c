"""Continuing a run that `bistable.run` began in an earlier release.

A script builds such a run's solver, and not its stored config, so migrating the config is not
enough.
"""

import inspect
import sys
from typing import Any

from bistable.core.errors import Caution
from bistable.core.user_code import source_hash
from bistable.migrations.configs import ADDED_ARGUMENTS


def restore_old_defaults(solver: Any, earlier: Any) -> dict[tuple[str, str], Any]:
    """Set the arguments that were added after format 2 to values that behave as it did.

    Only arguments that are at today's defaults are changed. Return the values that were set, by the
    section and the key that they have in the config.
    """
    if earlier is None or earlier.defaults:  # which only formats 1 and 2 lack
        return {}
    problem: Any = getattr(solver, "problem", None)
    restored = {}
    for part, owner in {"problem": problem, "solver": solver}.items():
        ours = (base for base in type(owner).__mro__ if base.__module__.startswith("bistable."))
        bases = {base.__name__: base for base in ours}
        for (_, name), added in ADDED_ARGUMENTS[part].items():
            if name not in bases:
                continue
            for key, value in added.items():
                if getattr(owner, key) == inspect.signature(bases[name]).parameters[key].default:
                    setattr(owner, key, value)
                    problem.join(solver)
                    restored[part, key] = value
    return restored


def unrecorded_settings_warning(summary: Any, earlier: Any, solver: Any) -> list[Caution]:
    """Return a warning about the tuples among the settings, which earlier formats left out."""
    unused = {*solver.ignored(), "outer.betas", "level.betas"}
    unused |= {"inner.milestones", "outer.milestones"}  # which are newer than those formats
    paths = [
        path
        for path, value in summary.attributes.items()
        if isinstance(value, list) and path not in earlier.attributes and path not in unused
    ]
    paths = [path for path in paths if _is_argument(path, summary.config)]
    if not paths:
        return []
    return [
        Caution(
            f"An earlier release began this run, and kept no record of {', '.join(paths)}. If "
            "you have changed them since, these results are not theirs: choose another folder."
        )
    ]


def _is_argument(path: str, config: dict[str, Any]) -> bool:
    """Return whether the attribute at the dotted `path` is a constructor's argument too."""
    section, _, key = path.rpartition(".")
    return key in (config.get(section or "solver") or {})


def is_real_difference(
    key: str, then: dict[str, Any], now: dict[str, Any], attributes: dict[str, Any]
) -> bool:
    """Return whether a differing key is a real change, for a Python run from before format 4.

    Those formats guessed the config from the solver's attributes. Such a config has only numbers
    and strings, and an attribute need not equal the constructor's argument.
    """
    section = key.partition(".")[0]
    if key == "problem.normalize" and key not in then and now.get(key) is False:
        return False  # a subclass of WeightNet, which has gained this argument
    if key.endswith("._target_") or section in ("settings", "trainer", "optimizer"):
        return True
    if section not in ("solver", "problem", "hypergradient", "inner", "outer"):
        return key in then and key in now
    # Attributes that both runs have are compared with each other. That leaves a change of None.
    attribute = attributes.get(key.removeprefix("solver."))
    if key not in now or isinstance(attribute, list) or now[key] != attribute:
        return False
    return (then.get(key) is None) != (attribute is None)


def hash_as_stored(name: str, stored: str, today: str) -> str:
    """Return today's hash of the code of `name`, taken in the way that the `stored` one was."""
    if name.startswith("__main__.") and ":" not in stored:  # format 2 hashed the script's file
        return source_hash(sys.modules["__main__"])
    return today
