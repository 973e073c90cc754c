"""Turning a composed Hydra config into a validated one. `conf/config.yaml` describes each key."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from pydantic import (
    BaseModel,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from pydantic.dataclasses import dataclass

from bistable.cli.config.resolvers import register_resolvers
from bistable.cli.config.usage import option
from bistable.core.arguments import explain_validation_errors
from bistable.core.conf import CONF
from bistable.core.errors import InputError, did_you_mean, first_line
from bistable.core.evaluation_steps import DEFAULT_EVAL_EVERY
from bistable.core.registry import plugins
from bistable.core.settings import STRICT, Level, Sampling, ScheduleName, Seed, Split
from bistable.migrations.configs import complete_config
from bistable.runs.identity import flatten, key_of
from bistable.runs.summary import Description

Node = dict[str, Any]

register_resolvers()


class Strict(BaseModel):
    """A section of the config, which refuses unknown keys."""

    model_config = STRICT


@dataclass(frozen=True, config=STRICT, kw_only=True)
class LevelSection(Level):
    """The section `inner` or `outer`. A scheduler stays a node, so validating imports nothing."""

    schedule: ScheduleName | Node = "constant"  # type: ignore[assignment]

    @property
    def depends_on_length(self) -> bool:
        """Return whether the step sizes may depend on the length, as any scheduler's may."""
        return isinstance(self.schedule, dict) or super().depends_on_length


class Stability(Strict):
    neighbours: NonNegativeInt
    orders: PositiveInt


class TuningSettings(Strict):
    """The section `tuning`: the seed and the repeats of a tuned sweep's candidates."""

    seed: Seed
    repeats: PositiveInt | None


class Config(Strict):
    """A job's validated config. A `Node` is a section that is checked when it is built."""

    K: PositiveInt | None
    T: PositiveInt
    epochs: PositiveFloat | None
    budget: PositiveInt | None
    seed: Seed
    repeats: PositiveInt
    eval_every: PositiveInt | None
    eval_epochs: PositiveFloat | None
    folds: NonNegativeInt
    control: bool
    swap: bool
    sampling: Sampling
    dtype: Literal["float32", "float64"]
    device: str
    threads: PositiveInt | None
    checkpoint_every: NonNegativeFloat
    report: bool
    figure: str
    pool: Literal["seed"] | None
    objective: str | list[str]
    tune: str | list[str] | None
    tuning: TuningSettings
    debug: bool
    check_model: bool
    accept_edits: bool
    compile: bool
    inner: LevelSection
    outer: LevelSection
    stability: Stability
    data: Node
    problem: Node
    solver: Node
    optimizer: Node
    hypergradient: Node
    logger: Node
    trainer: Node
    callbacks: dict[str, Node]
    measurements: dict[str, Node]
    model: Node | None = None
    _given: Node

    @property
    def given(self) -> Node:
        """The whole config as nested dictionaries, with the sections of plugins."""
        return self._given

    @property
    def copies(self) -> int:
        """Return how many replicas each repeat trains for one batch order."""
        return 1 + self.swap + self.stability.neighbours + self.folds + self.control

    @property
    def split(self) -> Split:
        """Return how the data is split, or raise `InputError` for an unknown key of `data`."""
        names = {field.name for field in fields(Split)}
        known = {*names, "root", "source", *self.data.get("source", {})}
        if not str(self.data.get("source", {}).get("_target_")).startswith("bistable."):
            known |= {"allow", "earlier_rules"}  # for the doubts about a user's own source
            known |= {"workers", *dataset_nodes(self.data)}
            workers = self.data.get("workers", 0)
            if type(workers) is not int or workers < 0:
                raise InputError(f"data.workers={workers} must be a whole number, 0 or more.")
        if unknown := self.data.keys() - known:
            key = next(iter(unknown))
            raise InputError(
                f"data.{key} is not a key of this data source.{did_you_mean(key, known)}"
            )
        with explain_validation_errors("data"):
            return Split(**{key: value for key, value in self.data.items() if key in names})


def dataset_nodes(data: Node) -> dict[str, Node]:
    """Return those of `data.train`, `val`, `test` and `plain` that describe a `Dataset`.

    A key that the user's config hands on to `data.source` is an argument of that source instead.
    """
    nodes = {name: data.get(name) for name in ("train", "val", "test", "plain")}
    return {
        name: node
        for name, node in nodes.items()
        if isinstance(node, dict) and node not in data.get("source", {}).values()
    }


def compose_job(
    loader: ConfigLoader, root: DictConfig, overrides: list[str], number: int = 0
) -> Description:
    """Return the job that these overrides ask for today. `number` is its `hydra.job.num`."""
    composed = loader.load_sweep_config(root, overrides)
    composed.hydra.job.num = composed.hydra.job.id = number
    HydraConfig.instance().set_config(composed)
    with open_dict(composed):
        del composed["hydra"]
    return describe(composed, HydraConfig.get())


def describe(composed: DictConfig, hydra: Any) -> Description:
    """Return a job's resolved config, with the group choices and overrides that made it.

    `hydra` is the `hydra` section of the job's config.
    """
    try:
        config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key} has no value: {first_line(error)}") from None
    overrides: Any = OmegaConf.to_container(hydra.overrides.task)
    choices = {
        group: str(choice)
        for group, choice in hydra.runtime.choices.items()
        if choice and not re.match("pair(@|$)|hydra/", group)  # `pair` follows from the others
    }
    own_keys = set(_keys_in_own_files(hydra))
    own_keys.update(key_of(each) for each in overrides if "${" in each)
    config = complete_config({"model": None} | config)
    given = list(map(key_of, overrides))
    _apply_custom_targets(config, choices, given)
    if "epochs" in given and config.get("epochs") is not None:
        config |= {key: None for key in ("K", "budget") if key not in given}
    for group in ("callbacks", "measurements", "trainer"):  # null switches an entry off
        entries = config[group] or {}
        if isinstance(entries, dict):
            config[group] = {key: value for key, value in entries.items() if value is not None}
    asked = {"choices": choices, "overrides": overrides, "own_keys": own_keys}
    _fill_dependent_defaults(config)
    return Description(config=config, defaults=packaged_defaults(), **asked)


def _apply_custom_targets(config: Node, choices: dict[str, str], given: list[str]) -> None:
    """Update `config` and `choices` in place where a `_target_` is not the chosen option's.

    `given` holds the keys of the job's overrides.
    """
    for group in ("model", "logger"):
        # Another _target_ replaces the chosen option, and so the arguments that came with it.
        node, packaged = config.get(group), option(group, choices.get(group))
        if node and packaged and node.get("_target_") != packaged.get("_target_"):
            config[group] = {
                key: value
                for key, value in node.items()
                if f"{group}.{key}" in given or (key, value) not in packaged.items()
            }
            choices[group] = node.get("_target_", "")
    optimizer = config.get("optimizer") or {}
    if optimizer.get("_target_") != "torch.optim.SGD" and optimizer.get("nesterov") is False:
        del optimizer["nesterov"]  # it came with optimizer=sgd, and few other classes take it
    for group in ("solver", "problem", "hypergradient"):
        if f"{group}._target_" in given and isinstance(config.get(group), dict):
            choices[group] = str(config[group].get("_target_")).split(".")[-1]
    if "solver._target_" not in given and isinstance(config.get("solver"), dict):
        # A pair's file may have put another of our solvers in place of the chosen one.
        ours = re.fullmatch(r"bistable\.solvers\.(\w+)\.\w+", str(config["solver"].get("_target_")))
        if ours and option("solver", choices.get("solver")):
            choices["solver"] = ours[1]


@cache
def packaged_defaults() -> str:
    """Return a hash of the package's config files, which changes whenever a default does."""
    files = [path.read_bytes() for path in sorted(CONF.rglob("*.yaml"))]
    return hashlib.sha256(b"".join(files)).hexdigest()[:16]


def _keys_in_own_files(hydra: Any) -> Iterator[str]:
    """Yield the keys and groups that the user's own config files may have set."""
    folders = {Path(s.path) for s in hydra.runtime.config_sources if s.schema == "file"} - {CONF}
    chosen = [("", hydra.job.config_name), *hydra.runtime.choices.items()] if folders else []
    for group, name in chosen:
        for path in filter(Path.is_file, (f / group / f"{name}.yaml" for f in folders)):
            content = yaml.safe_load(path.read_bytes()) or {}
            yield from flatten(content) | flatten(content, f"{group}.")
            for entry in content.get("defaults", []):
                yield from (key.split()[-1].strip("/") for key in entry if isinstance(entry, dict))


def _fill_dependent_defaults(config: Node) -> None:
    """Fill in the null keys whose defaults depend on `folds` and `swap`."""
    if config.get("swap") is None:
        config["swap"] = not config["folds"]
    if config.get("control") is None:
        config["control"] = bool(config["folds"])
    if config["eval_epochs"]:
        config["eval_every"] = None
    elif config.get("eval_every") is None and not config["folds"]:
        config["eval_every"] = DEFAULT_EVAL_EVERY
    watched = "heldout_loss" if config["folds"] or config["swap"] else "val_loss"
    config["objective"] = config["objective"] or watched
    is_regular = config.get("eval_every") or config["eval_epochs"]
    defaults = {"monitor": watched, "patience": 3 if is_regular else 16}
    for name in ("early_stopping", "model_checkpoint"):
        node = config["callbacks"].get(name) if isinstance(config["callbacks"], dict) else None
        if isinstance(node, dict):
            node |= {key: value for key, value in defaults.items() if node.get(key, "") is None}


def checked(config: Node) -> Config:
    """Return the validated config, or raise `InputError` naming the key that is wrong."""
    sections = {plugin.name for plugin in plugins(config) if plugin.Settings}
    with explain_validation_errors():
        result = Config(**{key: value for key, value in config.items() if key not in sections})
    result._given = config
    _ = result.split
    for plugin in plugins(config):
        plugin.settings(config)
        plugin.check_config(config)
    return result
