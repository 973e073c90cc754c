"""The callback that counts how many steps a budget of samples pays for."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.core.counts import spent


class Spending(Callback):
    """Stops training once the steps have used `budget` samples.

    Attributes:
        samples: The samples that one replica has used, counting at least one for each step.
        steps_paid: The number of steps that have stayed within the budget.
    """

    def __init__(self, budget: int) -> None:
        self.budget, self.samples, self.steps_paid = budget, 0.0, 0
        self._before = 0.0

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._before = spent().samples

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.samples += max(spent().samples - self._before, 1)
        if self.samples <= self.budget:
            self.steps_paid += 1
        if self.samples >= self.budget:
            trainer.should_stop = True
