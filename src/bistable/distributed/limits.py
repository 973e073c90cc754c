"""What several processes and half precision do not go with."""

from typing import Any

import torch

from bistable.core.errors import Caution, InputError
from bistable.core.settings import HALF
from bistable.distributed.sharding import Share
from bistable.models.network import networks_of


def named(share: Share) -> str:
    return "several processes" if share.size > 1 else f"trainer.precision={HALF}"


def check_share(solver: Any, share: Share) -> list[str]:
    """Raises `InputError` for what would go wrong, and returns cautions for what gains nothing."""
    if share.plain:
        return []
    if getattr(solver, "_compiled", None) is not None:
        raise InputError(f"A compiled step does not go with {named(share)}. Set compile=false.")
    spoiled = {
        "dtype=float64": solver.data.pool.dtype == torch.float64,
        "the small distances that stability.neighbours measures": solver.data.neighbours,
    }
    for what in filter(spoiled.get, spoiled) if share.half else ():
        raise InputError(f"trainer.precision={HALF} is too coarse for {what}. Leave it out.")
    if networks_of(problem := getattr(solver, "problem", None)):
        return []
    cause = f"{type(problem).__name__} has no model in a Network"
    return [Caution(f"{cause}, so it is computed whole, and gains nothing by {named(share)}.")]
