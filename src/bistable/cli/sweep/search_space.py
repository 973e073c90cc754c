"""The corners of the space that Optuna searches, by which a search is checked before it starts."""

from collections.abc import Iterator
from itertools import product

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from omegaconf import DictConfig

from bistable.cli.config.schema import compose_job
from bistable.runs.summary import Description


def corners(loader: ConfigLoader, root: DictConfig, arguments: list[str]) -> Iterator[Description]:
    """Yield the job at each combination of the choices and of the intervals' and ranges' ends.

    The space is that of `hydra.sweeper.params` and of the command's `arguments`.
    """
    params = [f"{key}={values}" for key, values in (root.hydra.sweeper.params or {}).items()]
    overrides = OverridesParser.create(config_loader=loader).parse_overrides(params + arguments)
    axes = {override.get_key_element(): _extremes(override) for override in overrides}
    for corner in product(*axes.values()):
        yield compose_job(loader, root, list(corner))


def _extremes(override: Override) -> list[str]:
    """Return an override for each of the choices, or for both ends of an interval or a range."""
    key, value = override.get_key_element(), override.value()
    if isinstance(value, IntervalSweep):
        return [f"{key}={value.start}", f"{key}={value.end}"]
    if isinstance(value, RangeSweep):  # Optuna's ranges include their stop
        return [f"{key}={value.start}", f"{key}={value.stop}"]
    if override.is_choice_sweep():
        return [f"{key}={choice}" for choice in override.sweep_string_iterator()]
    return [str(override.input_line)]
