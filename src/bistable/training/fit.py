"""Fitting a solver with a Lightning `Trainer` that by default neither prints nor writes."""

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

# A pattern for the warnings of Lightning that do not apply to a solver, and are hidden.
HARMLESS_WARNINGS = (
    "LeafSpec|no pre-optimization state|will run with no optimizer|available but not used"
    "|exists and is not empty|`srun` command is available"
)
_LENGTH = "K sets the length of a run"
# The `Trainer`'s arguments that a job sets itself, each with what to use instead.
RESERVED_OPTIONS = {
    **dict.fromkeys(("max_steps", "max_epochs", "min_epochs", "limit_train_batches"), _LENGTH),
    **dict.fromkeys(("fast_dev_run", "overfit_batches"), _LENGTH),
    **dict.fromkeys(("val_check_interval", "check_val_every_n_epoch"), "eval_every does that"),
    "callbacks": "write +callbacks.NAME._target_=...",
    "strategy": "trainer.devices and trainer.num_nodes split each batch over processes",
    "enable_checkpointing": "a run folder always has its checkpoint",
}


class _KeepSigterm(Callback):
    """Restores the job's SIGTERM handler. Lightning's own would end the job with exit code 0."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any, **__: Any) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


class _RefuseIneffectiveOptions(Callback):
    """Refuses options without effect in a new run.

    It waits for the start of the fit, since only then is it known whether the run is resumed.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    def on_fit_start(self, trainer: Trainer, solver: Any) -> None:
        for message in _ineffective_options(trainer, solver, self.options):
            solver._refuse_new_run(message)


class _ExistingProcessGroup(LightningEnvironment):
    """Tells Lightning that the processes are running already, each as a node with one device."""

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
        """Do nothing. Lightning would delete WORLD_SIZE, which the launcher set for all jobs."""


def fit(
    solver: Solver,
    K: int,
    callbacks: Sequence[Callback] = (),
    sharding: Sharding = UNSHARDED,
    /,
    **options: Any,
) -> None:
    """Train a solver up to step K.

    Args:
        solver: The solver, which holds its data.
        K: The outer step at which training ends.
        callbacks: Lightning callbacks.
        sharding: How many processes there are, which no option can change. With several, call this
            within `ProcessGroup.job`.
        **options: Further arguments of the `Trainer`.
    """
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # With several processes, Lightning sets the number of threads unless this variable is set.
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with (
        warnings.catch_warnings(),
        globally_seeded(solver.data.seed, solver.data.pool.device),
        patch.dict(os.environ, threads) if sharding.world_size > 1 else nullcontext(),
    ):
        warnings.filterwarnings("ignore", f".*({HARMLESS_WARNINGS})")
        warnings.simplefilter("ignore", CautionWarning)
        try:
            _build_trainer(solver, K, callbacks, sharding, options).fit(solver)
        except SIGTERMException:  # it came before the first step
            raise Interrupted from None
        except MisconfigurationException as error:
            raise _as_input_error(error) from None


def _check_option_names(options: dict[str, Any]) -> None:
    """Raise InputError for an option that a job sets itself, or that the `Trainer` lacks."""
    known = inspect.signature(Trainer).parameters
    for key in options:
        if key in RESERVED_OPTIONS:
            raise InputError(f"trainer.{key} cannot be set: {RESERVED_OPTIONS[key]}.")
        if key not in known:
            hint = did_you_mean(key, known) or " Remove it."
            raise InputError(f"trainer.{key} is not an argument of Lightning's Trainer.{hint}")


def _build_trainer(
    solver: Solver,
    K: int,
    callbacks: Sequence[Callback],
    sharding: Sharding,
    options: dict[str, Any],
) -> Trainer:
    """Return the `Trainer` for a solver. Raise InputError for options that cannot be used."""
    device = solver.data.pool.device
    options = {
        k: v for k, v in options.items() if v != "auto" and k not in ("devices", "num_nodes")
    }
    _check_option_names(options)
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
    if not isinstance(plugins, list):
        plugins = [plugins]
    options["plugins"] = [*plugins, _ExistingProcessGroup(sharding)]
    try:
        trainer = Trainer(
            max_steps=K,
            callbacks=[_KeepSigterm(), _RefuseIneffectiveOptions(options), *callbacks],
            enable_checkpointing=any(isinstance(c, Checkpoint) for c in callbacks),
            **defaults | options,
        )
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        raise _as_input_error(error) from None
    if trainer.strategy.root_device.type != device.type:
        raise InputError(
            f"This job runs on device={device}. Set that key, and leave out trainer.accelerator."
        )
    if trainer.precision == HALF and options.get("precision") != HALF:
        raise InputError(f"Write trainer.precision={HALF} in full.")
    if isinstance(options.get("profiler"), str):
        # Lightning would log its report at a level that `fit` silences.
        profiler = trainer.profiler  # type: ignore[attr-defined]
        profiler.dirpath, profiler.filename = trainer.default_root_dir, "profile"
    return trainer


def _ineffective_options(
    trainer: Trainer, solver: Solver, options: dict[str, Any]
) -> Iterator[str]:
    """Yield a message for each option that the user has set, and that would have no effect.

    These checks need the options as given, since a `Trainer` does not show which are defaults.
    """
    callbacks = callbacks_of(trainer)
    if any(isinstance(callback, ModelSummary) for callback in callbacks):
        yield (
            "Lightning's model summary would be empty, since it does not see the weights of the "
            "replicas. Leave out trainer.enable_model_summary and ModelSummary, and print the "
            "module that load_model returns."
        )
    is_float64 = solver.data.pool.dtype == torch.float64
    if is_float64 and options.get("precision") and trainer.precision == "32-true":
        yield "trainer.precision=32 would have no effect. Set dtype=float32 instead."
    # A user's solver or callback may call `self.log`, which does heed this argument.
    all_built_in = all(
        type(each).__module__.startswith("bistable.") for each in (solver, *callbacks)
    )
    if options.get("log_every_n_steps") and all_built_in:
        yield (
            "trainer.log_every_n_steps would have no effect, since loggers get the evaluations. "
            "Set eval_every instead."
        )


def _as_input_error(error: Exception) -> InputError:
    reason = " ".join(str(error).split()).rstrip(".")
    return InputError(
        f"Lightning refuses these settings: {reason}. Correct trainer.* or callbacks.*."
    )
