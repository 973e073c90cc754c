"""Keeping a job's processes in step, so that they resume from one state and stop at one step."""

from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint

from bistable.core.errors import InputError
from bistable.core.signals import STOP, Interrupted
from bistable.distributed.process_group import broadcast
from bistable.runs.state import restore_state
from bistable.solvers.base import Solver
from bistable.solvers.steps import callbacks_of
from bistable.training.callbacks.evaluation import Evaluation


def resume(
    trainer: Trainer, solver: Solver, evaluation: Evaluation, content: dict[str, Any] | None
) -> None:
    """Restore every process's state from the `content` of rank 0's checkpoint, if there is one.

    Raise InputError in a process whose data differ from rank 0's.
    """
    if trainer.world_size > 1:
        own = solver.data.fingerprint()
        fingerprint, content = broadcast((own, content))
        if fingerprint != own:
            raise InputError("It has other data than process 0. Give every machine the same files.")
    if content is not None:
        restore_state(content, solver, [c for c in callbacks_of(trainer) if c is not evaluation])
        evaluation.load_state_dict(content["metrics"])
        trainer.should_stop = content.get("stopped", False) or evaluation.all_diverged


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

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        resume(trainer, solver, self.evaluation, None)

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        if solver.k != trainer.max_steps and any_interrupted(trainer):
            raise Interrupted


class DestroyProcessGroup(Callback):
    """Destroys the process group after training.

    Rank 0 finishes a run alone, and may fit further models for that.
    """

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        torch.distributed.destroy_process_group()
