"""Running a solver's steps under a Lightning trainer.

All uses of Lightning's private attributes by solvers are in this file.
"""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.model_helpers import is_overridden

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.core.settings import HALF
from bistable.data.replicas import Replicas
from bistable.distributed.sharding import Sharding, current_sharding, require_agreement, sharded
from bistable.solvers.reading_ahead import ReadAhead
from bistable.solvers.unsupported import failing_settings, idle_settings

#: The attributes that are about Lightning, and not about the algorithm.
BOOKKEEPING = (*vars(LightningModule()), "_hooked", "_of_earlier_release")


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return list(trainer.callbacks)  # type: ignore[attr-defined]


def _private_settings(trainer: Any) -> list[str]:
    """Return the settings that are on, among those that Lightning keeps under private names."""
    timers = [callback for callback in callbacks_of(trainer) if isinstance(callback, Timer)]
    settings = {
        "timer by epoch": any(timer._interval == "epoch" for timer in timers),
        "sync_batchnorm": trainer._accelerator_connector._layer_sync,
        # Lightning 2.5.0 has neither of these.
        "validation by time": getattr(trainer, "_val_check_time_interval", None),
        "model_registry": getattr(trainer, "_model_registry", None),
    }
    return [name for name, value in settings.items() if value]


class Stepping(LightningModule):
    """A LightningModule that draws its own batches, and counts its steps as k."""

    name: str
    optimizer: torch.optim.Optimizer | None = None
    #: Whether the solver or a callback overrides `on_before_optimizer_step`.
    _hooked = False
    #: Whether it continues a run that an earlier release began. Loading a checkpoint sets it.
    _of_earlier_release = False

    def __init__(self, data: Replicas) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.data = data
        #: The number of finished steps.
        self.k = 0

    def __setattr__(self, name: str, value: Any) -> None:
        """Bypass nn.Module's slow `__setattr__` for what Lightning and solvers set in each step."""
        if name == "_current_fx_name" or (type(value) in (dict, int) and name in vars(self)):
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def finish_step(self) -> None:
        """End step k without an optimizer step."""
        self.k += 1
        self._count_steps()

    def _count_steps(self) -> None:
        """Set Lightning's count of optimizer steps to k, so that `max_steps` means K.

        Lightning itself counts only the optimizer steps since the trainer was made.
        """
        if self._trainer is not None:
            optimization = self._trainer.fit_loop.epoch_loop.manual_optimization
            optimization.optim_step_progress.total.completed = self.k

    def _step_optimizer(self) -> None:
        """Step the optimizer, through Lightning's wrapper only if its hook is overridden.

        The wrapper takes about a tenth of the time of a linear model's step.
        """
        optimizer: Any = self.optimizers() if self._hooked else self.optimizer
        optimizer.step()

    def _refuse_new_run(self, message: str) -> None:
        """Raise `InputError`, or only warn if an earlier release has accepted and begun this run.

        Call it once any checkpoint has been loaded.
        """
        if not self._of_earlier_release:
            raise InputError(message)
        warnings.warn(
            f"This run goes on as it began, but a new one would not: {message}", stacklevel=2
        )

    def _begin(self) -> None:
        """Prepare for the first step, after all hooks that may reset the solver's state."""

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        return self.optimizer

    def accept(self, sharding: Sharding) -> None:
        """Prepare for several processes or half precision, or raise InputError."""

    def variables(self) -> dict[str, Params]:
        return {}

    def _take_length_from(self, trainer: Trainer) -> None:
        """Fit the schedules to the trainer's `max_steps`."""

    def configure_callbacks(self) -> Sequence[Callback]:
        """Check the trainer, and switch off its DistributedDataParallel and its autocast.

        This is the first hook of a fit. DistributedDataParallel has no second derivatives, and
        autocast around a whole step would round the solver's own arithmetic. A `Network` does the
        work of both. If the data have workers, return the callback that runs them.
        """
        trainer: Any = self.trainer
        check_trainer(trainer, self)
        if message := next(failing_settings(trainer, callbacks_of(trainer)), None):
            raise InputError(message)
        self._take_length_from(trainer)
        sharding = sharding_of(trainer)
        if not sharding.plain:
            self.accept(sharding)
            trainer.strategy.configure_ddp = lambda: None
            trainer.precision_plugin.train_step_context = partial(self._sharded_step, sharding)
        items = self.data.items
        if items is not None and items.cache.workers and not current_sharding().dry_run:
            return [ReadAhead(items)]
        return []

    @contextmanager
    def _sharded_step(self, sharding: Sharding) -> Iterator[None]:
        """Run a step under `sharding`, and then check that all ranks hold the same variables."""
        with sharded(sharding):
            yield
        if sharding.world_size > 1:
            parts = self.variables().items()
            require_agreement({f"{p}[{n!r}]": v for p, params in parts for n, v in params.items()})

    def prepare_data(self) -> None:
        """Raise InputError if `fit` was given a loader."""
        if self.trainer.fit_loop._data_source.instance is not self:
            raise InputError(
                f"{self.name} draws its own batches, so call fit(solver) without a loader. "
                "Give the loader's .dataset to Replicas instead."
            )

    def train_dataloader(self) -> "Steps":
        callbacks = callbacks_of(self.trainer)
        for message in idle_settings(self.trainer, callbacks, _private_settings(self.trainer)):
            self._refuse_new_run(message)
        self._count_steps()
        listeners = self, *callbacks
        self._hooked = any(is_overridden("on_before_optimizer_step", each) for each in listeners)
        return Steps(self)


class Steps:
    """The solver's loader. It yields only k, in one endless epoch, since k decides the batches."""

    def __init__(self, solver: Stepping) -> None:
        self.solver = solver

    def __len__(self) -> int:
        return sys.maxsize

    def state_dict(self) -> dict[str, Any]:
        """Return no state. Having this method tells Lightning that the loader resumes exactly."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def __iter__(self) -> Iterator[int]:
        solver = self.solver
        solver._begin()
        while True:
            k = solver.k
            yield k
            if solver.k != k + 1:
                raise InputError(
                    f"{solver.name}.training_step took {solver.k - k} steps, and must take one. "
                    "End it with one call of step_along, or of finish_step if no optimizer steps."
                )


def sharding_of(trainer: Trainer) -> Sharding:
    return Sharding(trainer.global_rank, trainer.world_size, trainer.precision == HALF)


def check_trainer(trainer: Trainer, solver: Stepping) -> None:
    """Raise InputError, or warn, if the trainer's settings do not suit the solver's data.

    The data decide the dtype and the device, and a trainer cannot change them.
    """
    dtype, device, strategy = solver.data.pool.dtype, solver.data.pool.device, trainer.strategy
    if trainer.precision == "64-true" and dtype != torch.float64:
        raise InputError(
            "The trainer's precision=64-true would have no effect. Set dtype=float64 instead; in "
            "Python, Replicas(..., dtype=torch.float64)."
        )
    if trainer.precision not in ("32-true", "64-true", HALF):
        raise InputError(
            f"The trainer's precision={trainer.precision} is too coarse, since hypergradients are "
            f"small differences. Use precision={HALF}, or leave it out."
        )
    if trainer.world_size > 1:
        if type(strategy) is not DDPStrategy or strategy._start_method != "popen":
            raise InputError("Several processes need the trainer's strategy='ddp'. Set it.")
        root = strategy.root_device
        if (device.type, device.index or 0) != (root.type, root.index or 0):
            raise InputError(
                f"This process is on {strategy.root_device}, and its data on {device}. Build them "
                "by Replicas(..., device=trainer.strategy.root_device)."
            )
    elif strategy.root_device.type != device.type:
        warnings.warn(
            f"{solver.name} runs on {device}, whatever the trainer's accelerator. "
            "Choose the device with Replicas(..., device=).",
            stacklevel=2,
        )
