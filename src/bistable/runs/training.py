"""Fit a solver under a Trainer that neither prints nor writes."""

import logging
import signal
import threading
import warnings
from collections.abc import Sequence
from typing import Any

from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from bistable.runs.stopping import Interrupted
from bistable.solvers.base import Solver

HARMLESS = "LeafSpec|no pre-optimization state|will run with no optimizer|available but not used"


class _KeepSigterm(Callback):
    """Takes SIGTERM back from Lightning, which would end the job with exit code 0."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any, **__: Any) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


def fit(solver: Solver, steps: int, callbacks: Sequence[Callback] = ()) -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    device = solver.data.pool.device
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*({HARMLESS})")
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            max_epochs=1,
            limit_train_batches=steps,
            callbacks=[_KeepSigterm(), *callbacks],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            # A job is one process, also under Slurm.
            plugins=[LightningEnvironment()],
        )
        try:
            trainer.fit(solver)
        except SIGTERMException:  # it came before the first step
            raise Interrupted from None
