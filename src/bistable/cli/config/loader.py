"""A Hydra config loader that is fast enough to compose the configs of many jobs."""

from argparse import Namespace
from contextlib import suppress
from copy import deepcopy
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig

from bistable.core.conf import CONF
from bistable.core.errors import InputError
from bistable.core.registry import config_folders


class PluginConfigs(SearchPathPlugin):
    """Lets Hydra find the options in the `conf/` folders of installed plugins."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in config_folders():
            search_path.append("bistable plugin", f"file://{folder}")


@cache
def find_plugin_configs() -> None:
    """Tell Hydra about `PluginConfigs`, once. Call this before composing a config."""
    Plugins.instance().register(PluginConfigs)


@lru_cache(maxsize=1024)
def parsed(line: str) -> Override:
    """Return Hydra's parse of one override. It is cached, since parsing is slow."""
    return OverridesParser.create().parse_overrides([line])[0]


class Loader(ConfigLoaderImpl):
    """Merges the config files once for each set of group choices, and applies values to a copy.

    A sweep's own config has the default option of each group that is swept, so it may lack a key
    that all the jobs have. An override that does not fit it is therefore skipped there, and checked
    when each job is composed.
    """

    def __init__(self, args: Namespace) -> None:
        find_plugin_configs()
        path = create_config_search_path(args.config_path or str(CONF))
        if args.config_dir:
            if not (own := Path(args.config_dir).absolute()).is_dir():
                raise InputError(f"--config-dir {own} is not a folder. Correct its path.")
            path.prepend("command-line", f"file://{own}", SearchPathQuery(provider="schema"))
        super().__init__(path)
        # A user's config or an override may extend the search path. Finding that out is slow.
        is_own = args.config_path or args.config_dir or args.config_name != "config"
        if is_own or any("hydra.searchpath" in line for line in args.overrides):
            name, overrides = args.config_name, args.overrides
            self.groups = self.get_group_options("", ObjectType.GROUP, name, overrides)
        else:
            self.groups = self.repository.get_group_options("", ObjectType.GROUP)

    def load_configuration(  # type: ignore[override]
        self, config_name: str, overrides: list[str], run_mode: RunMode, **_: Any
    ) -> DictConfig:
        given = list(map(parsed, overrides))
        self.validate_sweep_overrides_legal(given, run_mode, from_shell=True)
        choices = tuple(line for line in overrides if self._chooses(parsed(line)))
        config = deepcopy(self._base(config_name, choices, run_mode))
        excused = [ConfigCompositionException] if run_mode == RunMode.MULTIRUN else []
        for line, override in zip(overrides, given, strict=True):
            if line not in choices and not override.is_sweep_override():
                ignored = [] if override.is_hydra_override() else excused
                with suppress(*ignored):
                    self._apply_overrides_to_config([override], config)
        hydra = config.hydra
        task = [o for o in given if not o.is_hydra_override()]
        hydra.overrides.hydra = [o.input_line for o in given if o.is_hydra_override()]
        hydra.overrides.task = [o.input_line for o in task]
        hydra.job.override_dirname = get_overrides_dirname(
            task, **hydra.job.config.override_dirname
        )
        return config

    def _chooses(self, override: Override) -> bool:
        """Return whether an override affects which files are merged, as a group's choice does."""
        key = override.get_key_element().lstrip("+~")
        is_group = key in self.groups or "/" in key or "@" in key
        return is_group or key in ("hydra.searchpath", "hydra.job.env_copy")

    def _base(self, name: str, choices: tuple[str, ...], mode: RunMode) -> DictConfig:
        """Return the merged files of these choices, before any value is overridden.

        A launch does not know its mode until it has read `hydra.mode`, so it first asks for a
        sweep's config. Unless a group is swept or still lacks a choice, that is also a job's
        config, so both modes share one merge.
        """
        is_swept = any(parsed(line).is_sweep_override() for line in choices)
        if mode == RunMode.MULTIRUN and not is_swept:
            with suppress(ConfigCompositionException):
                return self._merged(name, choices, RunMode.RUN)
        return self._merged(name, choices, mode)

    @lru_cache(maxsize=256)  # noqa: B019 (so that the configs do not travel to workers)
    def _merged(self, name: str, choices: tuple[str, ...], mode: RunMode) -> DictConfig:
        return super().load_configuration(name, list(choices), mode)
