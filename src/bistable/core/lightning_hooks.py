"""Telling which of Lightning's hooks a user's object defines, without importing Lightning.

The object may derive from the classes of `pytorch_lightning` or of `lightning`.
"""

from collections.abc import Iterable
from typing import Any

PACKAGES = ("pytorch_lightning", "lightning", "lightning_fabric")
#: The hooks in which a DataModule or a LightningModule may change each batch.
TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


def is_lightning_module(given: Any) -> bool:
    """Return whether `given` is a `LightningModule`."""
    bases = type(given).__mro__
    return any(base.__name__ == "LightningModule" and _is_lightnings(base) for base in bases)


def overridden(given: Any, hooks: Iterable[str]) -> list[str]:
    """Return those of the hooks that are defined by the object itself or by the user's classes."""
    owners = [given, *(base for base in type(given).__mro__ if not _is_lightnings(base))]
    return [hook for hook in hooks if any(hook in vars(owner) for owner in owners)]


def _is_lightnings(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in PACKAGES
