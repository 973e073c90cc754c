"""Fit a solver under a Trainer that by default neither prints nor writes."""

import inspect
import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelSummary
from pytorch_lightning.utilities.exceptions import SIGTERMException

from bistable.core.errors import CautionWarning, InputError, did_you_mean
from bistable.core.randomness import globally_seeded
from bistable.core.settings import HALF
from bistable.core.signals import Interrupted
from bistable.distributed.sharding import UNSHARDED, Sharding
from bistable.solvers.base import Solver
from bistable.solvers.steps import callbacks_of

HARMLESS = (
    "LeafSpec|no pre-optimization state|will run with no optimizer|available but not used"
    "|exists and is not empty|`srun` command is available"
)
_LENGTH = "K sets the length of a run"
# The trainer's arguments that a job sets itself, each with what to use instead.
TAKEN = {
    **dict.fromkeys(("max_steps", "max_epochs", "min_epochs", "limit_train_batches"), _LENGTH),
    **dict.fromkeys(("fast_dev_run", "overfit_batches"), _LENGTH),
    **dict.fromkeys(("val_check_interval", "check_val_every_n_epoch"), "eval_every does that"),
    "callbacks": "write +callbacks.NAME._target_=...",
    "strategy": "trainer.devices and trainer.num_nodes split each batch over processes",
    "enable_checkpointing": "a run folder always has its checkpoint",
}


class _KeepSigterm(Callback):
    """Takes SIGTERM back from Lightning, which would end the job with exit code 0."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any, **__: Any) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


class _RefuseIdle(Callback):
    """Refuses options without effect, once a checkpoint has told whether the run is a new one."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    def on_fit_start(self, trainer: Trainer, solver: Any) -> None:
        for message in _idle_options(trainer, solver, self.options):
            solver._refuse_new_run(message)


class _Joined(LightningEnvironment):
    """The processes have met already. To Lightning, each is a node with one device."""

    def __init__(self, sharding: Sharding) -> None:
        super().__init__()
        self.sharding = sharding

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.sharding.rank

    def teardown(self) -> None:
        """Lightning's would delete WORLD_SIZE, which the launcher has set for all jobs."""


def fit(
    solver: Solver,
    K: int,
    callbacks: Sequence[Callback] = (),
    sharding: Sharding = UNSHARDED,
    /,
    **options: Any,
) -> None:
    """Train up to step K. `options` are further arguments of the `Trainer`.

    `sharding`, and no option, says how many processes there are. With several, call this within
    `ProcessGroup.job`.
    """
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # With several processes, Lightning would choose the threads unless this variable has.
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with (
        warnings.catch_warnings(),
        globally_seeded(solver.data.seed, solver.data.pool.device),
        patch.dict(os.environ, threads) if sharding.world_size > 1 else nullcontext(),
    ):
        warnings.filterwarnings("ignore", f".*({HARMLESS})")
        warnings.simplefilter("ignore", CautionWarning)
        try:
            _trainer(solver, K, callbacks, sharding, options).fit(solver)
        except SIGTERMException:  # it came before the first step
            raise Interrupted from None
        except MisconfigurationException as error:
            raise _refused(error) from None


def _trainer(
    solver: Solver,
    K: int,
    callbacks: Sequence[Callback],
    sharding: Sharding,
    options: dict[str, Any],
) -> Trainer:
    known, device = inspect.signature(Trainer).parameters, solver.data.pool.device
    options = {
        k: v for k, v in options.items() if v != "auto" and k not in ("devices", "num_nodes")
    }
    for key in options:
        if key in TAKEN:
            raise InputError(f"trainer.{key} cannot be set: {TAKEN[key]}.")
        if key not in known:
            hint = did_you_mean(key, known) or " Remove it."
            raise InputError(f"trainer.{key} is not an argument of Lightning's Trainer.{hint}")
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "devices": [device.index or 0] if device.type == "cuda" else 1,
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_nodes": sharding.world_size,
        "strategy": "ddp" if sharding.world_size > 1 else "auto",
    }
    plugins = options.get("plugins") or []
    options["plugins"] = [*(plugins if isinstance(plugins, list) else [plugins]), _Joined(sharding)]
    try:
        trainer = Trainer(
            max_steps=K,
            callbacks=[_KeepSigterm(), _RefuseIdle(options), *callbacks],
            enable_checkpointing=any(isinstance(c, Checkpoint) for c in callbacks),
            **defaults | options,
        )
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        raise _refused(error) from None
    if trainer.strategy.root_device.type != device.type:
        raise InputError(
            f"This job runs on device={device}. Set that key, and leave out trainer.accelerator."
        )
    if trainer.precision == HALF != options.get("precision"):
        raise InputError(f"Write trainer.precision={HALF} in full.")
    if isinstance(options.get("profiler"), str):
        # Lightning would log its report at a level that `fit` silences.
        profiler = trainer.profiler  # type: ignore[attr-defined]
        profiler.dirpath, profiler.filename = trainer.default_root_dir, "profile"
    return trainer


def _idle_options(trainer: Trainer, solver: Solver, options: dict[str, Any]) -> Iterator[str]:
    """Yield a message for each option without effect that only a job can tell from a default."""
    callbacks = callbacks_of(trainer)
    if any(isinstance(callback, ModelSummary) for callback in callbacks):
        yield (
            "Lightning's model summary would be empty, since it does not see the weights of the "
            "replicas. Leave out trainer.enable_model_summary and ModelSummary, and print the "
            "module that load_model returns."
        )
    wide = solver.data.pool.dtype == torch.float64
    if wide and options.get("precision") and trainer.precision == "32-true":
        yield "trainer.precision=32 would have no effect. Set dtype=float32 instead."
    # Other code than ours may call `self.log`, which heeds this argument.
    homes = [type(each).__module__ for each in (solver, *callbacks)]
    if options.get("log_every_n_steps") and all(home.startswith("bistable.") for home in homes):
        yield (
            "trainer.log_every_n_steps would have no effect, since loggers get the evaluations. "
            "Set eval_every instead."
        )


def _refused(error: Exception) -> InputError:
    reason = " ".join(str(error).split()).rstrip(".")
    return InputError(
        f"Lightning refuses these settings: {reason}. Correct trainer.* or callbacks.*."
    )
