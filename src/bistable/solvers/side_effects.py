"""Noticing a loss that may give another value when it is evaluated again."""

import random
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bistable.core.attributes import Attributes
from bistable.core.codec import Codec
from bistable.core.randomness import default_generator

# A larger tensor is compared by its sum. The state of PyTorch's generator has 5,056 entries.
MOST_ENTRIES = 10_000


class SideEffects:
    """Watches the global random generators, and the attributes of a solver's problem."""

    def __init__(self, solver: Any) -> None:
        self.solver, self.codec = solver, Codec(solver.data.pool.device)
        self.attributes = Attributes("solver", solver, self.codec)
        self.before = self._state()

    def occurred(self) -> bool:
        """Return whether a random number was drawn or an attribute has changed, since the start."""
        return self._state() != self.before

    def _state(self) -> str:
        saved, lost = self.attributes.save(self.solver, self.codec)
        own = {path: value for path, value in saved.items() if path.startswith("solver.problem")}
        of_torch = [default_generator(device).get_state() for device in (None, self.codec.device)]
        states = self.codec.encode([of_torch, np.random.get_state(), random.getstate()])
        return repr([_comparable(value) for value in tree_leaves([own, lost, states])])


def _comparable(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    is_small = value.numel() <= MOST_ENTRIES
    return (value.to_dense() if is_small else value.sum()).tolist()
