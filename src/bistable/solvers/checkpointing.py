"""Saving all that a solver needs to continue exactly, and restoring it."""

from typing import Any

import numpy as np
import torch

from bistable.core.attributes import Attributes, refuse_unsavable
from bistable.core.codec import Codec
from bistable.core.errors import InputError
from bistable.core.params import detached
from bistable.data.matrices import stretch
from bistable.data.replicas import Replicas
from bistable.migrations.checkpoints import migrate_solver_state
from bistable.solvers.frozen import frozen_weights, restore_frozen_weights
from bistable.solvers.scheduling import Scheduling


class Checkpointing(Scheduling):
    """The part of `Solver` that gives its state to a checkpoint, and takes it from one."""

    drawn: np.ndarray
    unsaved: tuple[str, ...] = ("_attributes", "_pending", "_order")

    def __init__(self, data: Replicas) -> None:
        super().__init__(data)
        self._attributes: Attributes | None = None
        #: A checkpoint's attributes, until the first step has restored them a second time.
        self._pending: dict[str, Any] | None = None
        self._order: list[tuple[str, str]] = []

    def get_extra_state(self) -> dict[str, Any]:
        """Return what a checkpoint stores: k, the variables and the solver's other attributes."""
        attributes, lost = self._pending, list[str]()
        if attributes is None:
            attributes, lost = self._tracked().save(self, self._codec())
        state: dict[str, Any] = {
            "k": self.k,
            "drawn": torch.tensor(self.drawn),
            "state": attributes,
            "lost": lost,
            "of_earlier_release": self._of_earlier_release,
            "scheduled_for": self._scheduled_for,
        }
        frozen = frozen_weights(self)
        for part, params in self.variables().items():
            state[part] = detached(
                {n: v for n, v in params.items() if n not in frozen.get(part, ())}
            )
        return state | {"frozen": frozen, "order": self._variable_names()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Restore the solver from the result of `get_extra_state`, of this or an older release."""
        state = migrate_solver_state(state, self)
        refuse_unsavable(state["lost"])
        self._of_earlier_release = state["of_earlier_release"]
        self._scheduled_for = state["scheduled_for"]
        self.k, frozen = state["k"], state["frozen"]
        stored = {part: frozen.get(part, {}) | state[part] for part in self.variables()}
        restore_frozen_weights(self, stored)
        for part, params in self.variables().items():
            for name, value in params.items():
                value.detach().copy_(stretch(stored[part][name], len(value)))
        self._order = state["order"]
        self.drawn[:] = state["drawn"].cpu().numpy()
        self._pending = state["state"]
        self._tracked().restore(self, self._pending, self._codec())

    def _begin(self) -> None:
        """Restore a checkpoint's attributes again, since hooks may have created or reset some."""
        self._attributes, self.data.drawn = self._tracked(), self.drawn
        if self._pending is not None:
            missing = self._attributes.restore(self, self._pending, self._codec())
            self._pending, self._order = None, []
            if missing:
                raise InputError(
                    f"The checkpoint holds {', '.join(missing)}, for which {self.name} has no "
                    "place. Restore the code that wrote it, or start in another folder."
                )

    def _tracked(self) -> Attributes:
        """Return the object that saves and restores this solver's attributes."""
        return self._attributes or Attributes("solver", self, self._codec())

    def _variable_names(self) -> list[tuple[str, str]]:
        """Return (part, name) of each variable, in the order that saved state refers to them."""
        return self._order or [
            (part, n) for part, params in self.variables().items() for n in params
        ]

    def _codec(self) -> Codec:
        """Return the codec for attributes. It stores a variable by reference, and not as a copy."""
        parts = self.variables()
        shared = [parts[part].get(name, torch.empty(0)) for part, name in self._variable_names()]
        return Codec(self.data.pool.device, shared)
