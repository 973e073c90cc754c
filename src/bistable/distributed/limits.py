"""Refusing the settings that do not work with several processes or with half precision."""

from typing import Any

import torch

from bistable.core.errors import Caution, InputError
from bistable.core.settings import HALF
from bistable.distributed.sharding import Sharding


def named(sharding: Sharding) -> str:
    """Return the words for a sharding in a message: several processes, or else half precision."""
    return "several processes" if sharding.world_size > 1 else f"trainer.precision={HALF}"


def check_sharding(solver: Any, sharding: Sharding, has_network: bool) -> list[str]:
    """Raise InputError for what would go wrong, and return a caution if nothing is gained."""
    if sharding.plain:
        return []
    if getattr(solver, "_compiled", None) is not None:
        raise InputError(f"A compiled step does not go with {named(sharding)}. Set compile=false.")
    if sharding.half:
        too_coarse = f"trainer.precision={HALF} is too coarse for"
        if solver.data.pool.dtype == torch.float64:
            raise InputError(f"{too_coarse} dtype=float64. Leave it out.")
        if solver.data.neighbours:
            raise InputError(
                f"{too_coarse} the small distances that stability.neighbours measures. "
                "Leave it out."
            )
    if has_network:
        return []
    problem = getattr(solver, "problem", None)
    cause = f"{type(problem).__name__} has no model in a Network"
    return [Caution(f"{cause}, so it is computed whole, and gains nothing by {named(sharding)}.")]
