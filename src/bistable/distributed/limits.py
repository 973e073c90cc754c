"""What several processes and half precision do not go with."""

from typing import Any

import torch

from bistable.core.errors import Caution, InputError
from bistable.core.settings import HALF
from bistable.distributed.sharding import Sharding


def named(sharding: Sharding) -> str:
    return "several processes" if sharding.world_size > 1 else f"trainer.precision={HALF}"


def check_sharding(solver: Any, sharding: Sharding, has_network: bool) -> list[str]:
    """Raises `InputError` for what would go wrong, and returns cautions for what gains nothing."""
    if sharding.plain:
        return []
    if getattr(solver, "_compiled", None) is not None:
        raise InputError(f"A compiled step does not go with {named(sharding)}. Set compile=false.")
    spoiled = {
        "dtype=float64": solver.data.pool.dtype == torch.float64,
        "the small distances that stability.neighbours measures": solver.data.neighbours,
    }
    for what in filter(spoiled.get, spoiled) if sharding.half else ():
        raise InputError(f"trainer.precision={HALF} is too coarse for {what}. Leave it out.")
    if has_network:
        return []
    problem = getattr(solver, "problem", None)
    cause = f"{type(problem).__name__} has no model in a Network"
    return [Caution(f"{cause}, so it is computed whole, and gains nothing by {named(sharding)}.")]
