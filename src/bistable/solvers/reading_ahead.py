"""The callback that runs a `Dataset`'s workers during a fit, and keeps them one step ahead."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.data.items import Items, Key


class ReadAhead(Callback):
    """Lets the workers decode the batches of the next step while this one is taken.

    It expects each step to go on drawing where the last one has stopped, and to draw as much. If a
    solver draws otherwise, its items are decoded when it asks for them.
    """

    def __init__(self, items: Items) -> None:
        self.items = items

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        self.items.cache.open()

    def on_train_batch_start(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        data = solver.data
        last_step, data.draw_log = data.draw_log, {}
        if not last_step or not data.pool.transforms or solver.k + 1 == trainer.max_steps:
            return
        keys: list[Key] = []
        for (name, batch_size, as_training), steps in last_step.items():
            first, count = min(steps), max(steps) + 1 - min(steps)
            next_steps = range(first + 2 * count, first + 3 * count)  # this step lies between
            batch = data.preview(name, batch_size, next_steps, as_training)
            keys += self.items.keys(batch.rows, batch.item_seeds)
        self.items.cache.read_ahead(keys)

    def teardown(self, trainer: Trainer, solver: Any, stage: str) -> None:
        solver.data.draw_log = None
        self.items.cache.close()

    def on_exception(self, trainer: Trainer, solver: Any, exception: BaseException) -> None:
        self.teardown(trainer, solver, "fit")
