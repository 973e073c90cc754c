"""Building the data source that a config's `data` names."""

from contextlib import suppress
from typing import Any

import torch

from bistable.cli.config.schema import Node, dataset_nodes
from bistable.cli.config.targets import make
from bistable.core.errors import InputError
from bistable.core.randomness import globally_seeded
from bistable.core.user_code import locate, targets_in
from bistable.data.checking import as_source
from bistable.data.loaders import is_datamodule, loaders_of
from bistable.data.samples import Source
from bistable.data.sets import Sets, allowed_by

# The seed under which each of the user's sets is built. The plain set must repeat the training set.
SEEDS = {"source": 0, "train": 0, "plain": 0, "val": 1, "test": 2}


def build_source(data: Node) -> Source:
    """Build and check the source that the section `data` of a config describes."""
    node = data.get("source", {})
    earlier_rules = data.get("earlier_rules", False)
    # Users set a packaged source's keys as data.KEY, so messages name them that way.
    if str(node.get("_target_")).startswith("bistable."):
        made = make(node, "data")
    elif earlier_rules:
        made = make(node, "data.source")
    else:
        made = _users_data(node, dataset_nodes(data))
    allow = () if "allow" in node else data.get("allow", ())  # a reader has used it
    return as_source(made, allow, earlier_rules, data.get("workers", 0))


def _users_data(source: Node, sets: dict[str, Node]) -> Any:
    """Return what `data.source` builds, or the `Sets` of `data.train` and the keys beside it."""
    has_source = any(value is not None for value in source.values())
    if has_source and (others := sorted(sets.keys() - {"plain"})):
        raise InputError(
            f"data.source gives all samples, so data.{others[0]} would have no effect. Give either "
            "data.source, or with data=dataset a Dataset for each set, from +data.train._target_."
        )
    if not has_source and "train" not in sets:
        raise InputError(
            "No data are named. Give one Dataset to split, as data.source._target_=mine.Set, or "
            "one for each set, as +data.train._target_=mine.Train +data.val._target_=mine.Val."
        )
    made = {name: _seeded(node, name) for name, node in sets.items()}
    if not has_source:
        return Sets(**made)
    whole = _seeded(source, "source")
    if not made:
        return whole
    given = loaders_of(whole) if is_datamodule(whole) else {"train": whole}
    return Sets(**given, **made, allow=allowed_by(whole))


def _seeded(node: Node, name: str) -> Any:
    """Build `data.NAME` under a fixed seed, so that all launches and processes get the same data.

    Its modules are imported first, since only the first job of a process runs their code.
    """
    with globally_seeded(len(SEEDS), torch.device("cpu")), suppress(Exception):  # `make` reports it
        for target in targets_in(node):
            locate(target)
    with globally_seeded(SEEDS[name], torch.device("cpu")):
        return make(node, f"data.{name}")
