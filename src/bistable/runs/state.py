"""Saving and restoring the state of a solver and of the trainer's callbacks."""

from collections.abc import Sequence
from typing import Any

from pytorch_lightning import Callback

from bistable.core.attributes import refuse_unsavable
from bistable.core.codec import Codec, Unsavable
from bistable.solvers.base import Solver


def capture(solver: Solver, callbacks: Sequence[Callback]) -> dict[str, Any]:
    """Return the training state for a checkpoint. Its entry `lost` names what cannot be saved."""
    content, codec = solver.get_extra_state(), Codec(solver.data.pool.device)
    content["optimizer"] = solver.optimizer and solver.optimizer.state_dict()
    added: dict[str, Any] = {}
    solver.on_save_checkpoint(added)
    states = {callback.state_key: callback.state_dict() for callback in callbacks}
    content["hooks"] = {}
    content["lost"] = list(content.get("lost", []))
    for owner, state in (states | {"on_save_checkpoint": added}).items():
        try:
            if state:
                content["hooks"][owner] = codec.encode(state)
        except Unsavable as kind:
            content["lost"].append(f"the state of {owner} (with a {kind})")
    return content


def restore_state(content: dict[str, Any], solver: Solver, callbacks: Sequence[Callback]) -> None:
    """Restore the state that `capture` returned. Raise InputError if some of it was lost."""
    refuse_unsavable(content.get("lost", []))
    codec = Codec(solver.data.pool.device)
    hooks = {owner: codec.decode(state) for owner, state in content.get("hooks", {}).items()}
    solver.on_load_checkpoint(hooks.get("on_save_checkpoint", {}))
    solver.set_extra_state(content)
    if solver.optimizer is not None:
        solver.optimizer.load_state_dict(content["optimizer"])
    for callback in callbacks:
        if callback.state_key in hooks:
            callback.load_state_dict(hooks[callback.state_key])
