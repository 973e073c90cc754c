"""The callback that mirrors a run folder in Weights & Biases."""

import secrets
from typing import Any

import pandas as pd
from pytorch_lightning import Callback, Trainer

from bistable.core.errors import Caution
from bistable.core.signals import is_interruption
from bistable.measurements import weights
from bistable.runs.reading import Run
from bistable.runs.summary import WandbProgress
from bistable.tracking.run import Group, WandbRun
from bistable.tracking.settings import WandbSettings
from bistable.training.callbacks.recorder import Recorder


class MirrorToWandb(Callback):
    """A continued run keeps its id, and sends the evaluations that it has not sent yet."""

    def __init__(
        self, recorder: Recorder, settings: WandbSettings, name: str, group: Group | None
    ) -> None:
        self.recorder, self.summary, self.name = recorder, recorder.summary, name
        self.progress = self.summary.wandb or WandbProgress(id=secrets.token_hex(6))
        self.summary.wandb, self.progress.failed, self.progress.where = self.progress, False, None
        self.run, self._rows, self._open = WandbRun(settings, self._warn, group), 0, False

    def _warn(self, text: str) -> None:
        self.summary.say([Caution(text)])
        self.progress.failed = True

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        progress, self._open = self.progress, True
        self.run.start_job(self.recorder.folder, self.summary, progress.id, self.name, progress.k)
        progress.where = self.run.where
        self.on_train_batch_end(trainer, solver)

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        evaluation = self.recorder.evaluation
        history = evaluation.history
        if len(history) == self._rows or not self.run.active:
            return
        histograms = weights.histograms(solver) if weights.has_weights(solver) else None
        new = history.last if self._rows else history.table
        self.run.log_metrics(new, evaluation.rows.error, evaluation.progress, histograms, solver.k)
        self._rows, self.progress.k = len(history), self.run.k

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        self.recorder.bring_up_to_date()
        if not self._open:
            self.on_train_start(trainer, solver)
        self.on_train_batch_end(trainer, solver)
        if self.summary.cleaning and self.run.active:
            folder = self.recorder.folder
            tables = {"comparison": pd.read_csv(folder / "comparison.csv")}
            if self.run.settings.share_samples:
                text = dict.fromkeys(("id", "label", "suggested_label"), str)
                tables["suspects"] = pd.read_csv(
                    folder / "suspects.csv", nrows=1000, converters=text
                )
            self.run.log_files([], tables)
        status = "diverged" if self.recorder.evaluation.all_diverged else "finished"
        ended = self.summary.model_copy(update={"status": status})
        self.run.log_answer(Run(self.recorder.folder, self.name, ended))
        self.run.finish(status)

    def on_exception(self, trainer: Trainer, solver: Any, error: BaseException) -> None:
        self.run.finish("interrupted" if is_interruption(error) else "failed")
