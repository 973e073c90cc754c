"""The measurements, callbacks and logger that a config adds to a job."""

import inspect
from pathlib import Path
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from bistable.cli.config.schema import Config, Node
from bistable.cli.config.targets import factory, make
from bistable.core.errors import InputError, first_line
from bistable.measurements.columns import Measurement


def measurements(config: Config) -> list[Measurement]:
    """Return the measurements that the config names.

    A function gets the solver as its first argument. A class is instantiated first, and the
    instance is then called in that way.
    """
    found: list[Measurement] = []
    for name, node in config.measurements.items():
        function = factory(node, f"measurements.{name}")
        is_class = inspect.isclass(function.func)
        found.append(make(node, f"measurements.{name}") if is_class else function)
    return found


def callbacks(config: Config, folder: Path) -> list[Callback]:
    """Return the Lightning callbacks that the config names.

    A callback that takes a `dirpath` writes below the run's `checkpoints/`, unless it is given one.
    """
    return [
        _make_instance(node, f"callbacks.{name}", Callback, dirpath=folder / "checkpoints" / name)
        for name, node in config.callbacks.items()
    ]


def logger(config: Config, folder: Path) -> Logger | bool:
    """Return the Lightning logger that the config names, or False if it names none."""
    if not config.logger.get("_target_"):
        return False
    made: Logger = _make_instance(config.logger, "logger", Logger, save_dir=folder)
    return made


def _make_instance(node: Node, section: str, kind: type, **offered: Any) -> Any:
    """Build the object that `node` names, and raise `InputError` unless it is a `kind`."""
    try:
        made = make(node, section, **offered)
    except ImportError as error:
        reason = first_line(error).rstrip(".")
        cure = "Install it."
        if str(node.get("_target_")).endswith(".TensorBoardLogger"):
            cure = "Install bistable with [tensorboard]."
        raise InputError(f"{section} lacks a package: {reason}. {cure}") from None
    except MisconfigurationException as error:
        raise InputError(f"{section} refuses its settings: {error}") from None
    if not isinstance(made, kind):
        raise InputError(
            f"{section}._target_={node['_target_']} is not a {kind.__name__} of pytorch_lightning. "
            "Derive it from that package's class, and not from one of `lightning`."
        )
    return made
