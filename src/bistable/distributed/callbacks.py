"""Keeping a job's processes in step, so that they resume from one state and stop at one step."""

from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint

from bistable.core.errors import InputError
from bistable.core.signals import STOP, Interrupted
from bistable.distributed.process_group import broadcast


def checkpoint_of_rank_zero(
    content: dict[str, Any] | None, fingerprint: str
) -> dict[str, Any] | None:
    """Return the checkpoint `content` that rank 0 passes, in every process.

    Raise InputError in a process whose data have another `fingerprint` than rank 0's.
    """
    expected, content = broadcast((fingerprint, content))
    if fingerprint != expected:
        raise InputError("It has other data than process 0. Give every machine the same files.")
    return content


def any_interrupted(trainer: Trainer) -> bool:
    """Return whether any process was asked to stop.

    If a callback has set `trainer.should_stop` in one process, this also sets it in all others.
    """
    if trainer.world_size == 1:
        return STOP.requested
    votes = torch.tensor([STOP.requested, trainer.should_stop], dtype=torch.int64)
    torch.distributed.all_reduce(votes)
    interrupted, trainer.should_stop = votes.bool().tolist()
    return bool(interrupted)


class WorkerCheckpoint(Checkpoint):
    """Takes the `Recorder`'s place in the workers, which resume and stop but write nothing."""

    def __init__(self, resume: Callable[[Trainer, Any], None]) -> None:
        self.resume = resume

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        self.resume(trainer, solver)

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        if solver.k != trainer.max_steps and any_interrupted(trainer):
            raise Interrupted


class DestroyProcessGroup(Callback):
    """Destroys the process group after training.

    Rank 0 finishes a run alone, and may fit further models for that.
    """

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        torch.distributed.destroy_process_group()
