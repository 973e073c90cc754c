"""Finding the plugins: the built-in ones, and those that installed packages add."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bistable.core.errors import InputError, first_line
from bistable.core.plugin import Plugin
from bistable.core.user_code import targets_in

#: The group of entry points under which a package names its subclass of `Plugin`.
GROUP = "bistable.plugins"
#: The only place where the core names its applications. Each of these modules is a few lines, and
#: imports the rest of its plugin when a job or a report needs that.
BUILT_IN = {
    "files": "bistable.plugins.files:FilesPlugin",
    "clean": "bistable.plugins.cleaning:CleaningPlugin",
    "language": "bistable.plugins.language:LanguagePlugin",
    "bounds": "bistable.plugins.theory:TheoryPlugin",
    "fastpath": "bistable.plugins.fastpath:FastPathPlugin",
    "papers": "bistable.plugins.papers:PapersPlugin",
}


def plugins(*configs: Mapping[str, Any]) -> list[Plugin]:
    """Return the built-in plugins, and the installed ones that any of these configs uses.

    A config uses a plugin if it has the plugin's section, or a `_target_` in its package. So
    installing a package changes nothing for the jobs that do not name it.
    """
    used = [entry for entry in _installed() if any(_uses(each, entry) for each in configs)]
    named = BUILT_IN | {entry.name: entry.value for entry in used}
    return [_load(name, value) for name, value in named.items()]


def config_folders() -> list[Path]:
    """Return the `conf/` folder of each installed plugin's package, without importing any."""
    specs = [find_spec(_package_of(entry)) for entry in _installed()]
    homes = [home for spec in specs if spec for home in spec.submodule_search_locations or []]
    return [folder for home in homes if (folder := Path(home, "conf")).is_dir()]


@cache
def _installed() -> list[EntryPoint]:
    entries = sorted(entry_points(group=GROUP), key=lambda entry: entry.name)
    return [entry for entry in entries if entry.name not in BUILT_IN]


def _package_of(entry: EntryPoint) -> str:
    return entry.module.partition(".")[0]


def _uses(config: Mapping[str, Any], entry: EntryPoint) -> bool:
    packages = {target.partition(".")[0] for target in targets_in(config)}
    return config.get(entry.name) is not None or _package_of(entry) in packages


@cache
def _load(name: str, value: str) -> Plugin:
    """Import the class that `value` names, as in "package.module:Class", and return an instance."""
    try:
        kind = EntryPoint(name, value, GROUP).load()
        if not (isinstance(kind, type) and issubclass(kind, Plugin)):
            raise TypeError("it is not a subclass of bistable.Plugin")
        return kind(name)
    except Exception as error:  # importing runs another package's code
        raise InputError(
            f"The plugin {name} ({value}) cannot be loaded: {first_line(error).rstrip('.')}. "
            "Mend its package, or install it again."
        ) from error
