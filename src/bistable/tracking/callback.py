"""The callback that mirrors a run folder in Weights & Biases."""

import secrets
from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.core.errors import Caution
from bistable.core.signals import is_interruption
from bistable.measurements import weights
from bistable.runs.reading import Run
from bistable.runs.summary import WandbProgress
from bistable.tracking.run import Group, WandbRun
from bistable.tracking.settings import WandbSettings
from bistable.training.job import Job


class MirrorToWandb(Callback):
    """Sends a job's evaluations to W&B while it trains.

    A continued run keeps its id, and sends the evaluations that it has not sent yet.
    """

    def __init__(self, job: Job, settings: WandbSettings, name: str, group: Group | None) -> None:
        self.job, self.summary, self.name = job, job.summary, name
        self.progress = self.summary.wandb or WandbProgress(id=secrets.token_hex(6))
        self.summary.wandb, self.progress.failed, self.progress.where = self.progress, False, None
        self.run, self._rows, self._open = WandbRun(settings, self._warn, group), 0, False

    def _warn(self, text: str) -> None:
        self.summary.say([Caution(text)])
        self.progress.failed = True

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        progress, self._open = self.progress, True
        self.run.start_job(self.job.folder, self.summary, progress.id, self.name, progress.k)
        progress.where = self.run.where
        self.on_train_batch_end(trainer, solver)

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        evaluation = self.job.evaluation
        history = evaluation.history
        if len(history) == self._rows or not self.run.active:
            return
        histograms = weights.histograms(solver) if weights.has_weights(solver) else None
        new = history.last if self._rows else history.table
        self.run.log_metrics(new, evaluation.rows.error, evaluation.progress, histograms, solver.k)
        self._rows, self.progress.k = len(history), self.run.k

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        if not self._open:
            self.on_train_start(trainer, solver)
        self.on_train_batch_end(trainer, solver)
        if self.job.wandb_tables and self.run.active:
            self.run.log_files([], self.job.wandb_tables)
        status = "diverged" if self.job.evaluation.all_diverged else "finished"
        ended = self.summary.model_copy(update={"status": status})
        self.run.log_answer(Run(self.job.folder, self.name, ended))
        self.run.finish(status)

    def on_exception(self, trainer: Trainer, solver: Any, error: BaseException) -> None:
        self.run.finish("interrupted" if is_interruption(error) else "failed")
