"""Telling the user which parts of a `LightningModule` count when it is given as a model."""

from torch import nn

from bistable.core.errors import Caution, InputError
from bistable.core.lightning_hooks import TRANSFER_HOOKS, is_lightning_module, overridden

HOOKS = ("training_step", "configure_optimizers", "validation_step", "test_step", *TRANSFER_HOOKS)


def check_lightning_module(module: nn.Module) -> list[str]:
    """Return a warning about the hooks of a `LightningModule`, and refuse one without `forward`."""
    if not is_lightning_module(module):
        return []
    name = type(module).__name__
    if type(module).forward.__qualname__ == "LightningModule.forward":
        raise InputError(
            f"{name} has no forward, which is the only method of a LightningModule that bistable "
            "calls. Define it, and return the logits."
        )
    hooks = overridden(module, HOOKS)
    if not hooks:
        return []
    return [
        Caution(
            f"{name} is a LightningModule, of which only forward is used. These are ignored: "
            f"{', '.join(hooks)}. The loss and the metrics are the problem's (for classes, "
            "cross-entropy). The model is trained by inner.optimizer, inner.lr, inner.schedule "
            "and the other `inner` keys. With solver=sgd, `optimizer` replaces inner.optimizer."
        )
    ]
