"""The callback that seeds the global random generators from the run's seed and the step."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer

from bistable.core.errors import Caution
from bistable.core.randomness import default_generator, generator

UNSHARED = (
    "{} draws from a global generator, so twins and neighbours do not share those numbers, and "
    "the difference counts as instability. Draw them with solver.random instead."
)


class SeedEachStep(Callback):
    """Reseeds the global generators of PyTorch, NumPy and Python before each step.

    bistable never uses the global generators, but a user's solver or problem may. Seeded anew for
    each step, they have no state that a checkpoint would have to hold.

    If the run has twins or neighbours, its first steps are watched, and a draw from PyTorch's
    global generators gives a warning through `say`.
    """

    def __init__(self, say: Callable[[list[str]], None]) -> None:
        self.say = say

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        self._base_seed = int(generator(solver.data.seed, 0, "global").integers(2**31))
        self._watching = solver.data.copies > 1
        self._first_step = solver.k
        self._generators = {torch.default_generator, default_generator(solver.data.pool.device)}

    def on_train_batch_start(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        seed = self._base_seed + solver.k
        for source in self._generators:
            source.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        self._states_before: dict[torch.Generator, torch.Tensor] = {}
        if self._watching:
            self._states_before = {source: source.get_state() for source in self._generators}

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        states = self._states_before
        if not all(source.get_state().equal(state) for source, state in states.items()):
            self.say([Caution(UNSHARED.format(f"{solver.name} or its problem"))])
        self._watching &= solver.k < self._first_step + 10
