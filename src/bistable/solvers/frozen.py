"""Saving and restoring frozen weights, which a checkpoint stores once and not for each replica."""

from typing import Any

import torch

from bistable.core.params import BUFFER, Params
from bistable.models.network import networks_of

Parts = dict[str, Params]


def _networks(solver: Any) -> dict[str, Any]:
    """Return the problem's networks by the suffix of their weights' names: "", "/1", "/2", …"""
    networks = networks_of(getattr(solver, "problem", None))
    return {f"/{i}" if i else "": network for i, network in enumerate(networks)}


def _model_part(solver: Any) -> str:
    """Return the part of the variables that holds the model: y, or else the first part."""
    parts = solver.variables()
    return "y" if "y" in parts else next(iter(parts))


def frozen_weights(solver: Any) -> Parts:
    """Return the weights that no step changes, by part of the variables.

    Each has a leading axis, with one entry for all replicas or one for each group.
    """
    frozen: Parts = {_model_part(solver): {}}
    for suffix, network in _networks(solver).items():
        frozen[_model_part(solver)] |= {
            name + suffix: v[None] for name, v in network.constants.items()
        }
        untrained = {
            BUFFER + n for n, v in network.module.named_parameters() if not v.requires_grad
        }
        for part, params in solver.variables().items():
            for name in params.keys() & untrained:
                first = solver.data.kinds.of("original", params[name].detach())[:, 0]
                frozen.setdefault(part, {})[name] = first.clone()
    return {part: params for part, params in frozen.items() if params}


@torch.no_grad()
def restore_frozen_weights(solver: Any, stored: Parts) -> None:
    """Give the networks the `stored` frozen weights, in place of their newly initialised ones."""
    for suffix, network in _networks(solver).items():
        for name, current in network.constants.items():
            value = stored.get(_model_part(solver), {}).get(name + suffix)
            if value is None:
                continue
            value = value[0].to(current)
            if not current.equal(value):
                current.data = value.clone()
