"""The callback that mirrors a run folder in Weights & Biases."""

import secrets
from typing import Any

import pandas as pd
from pytorch_lightning import Callback, Trainer

from bistable.callbacks.recorder import Recorder
from bistable.errors import Caution
from bistable.measurements import weights
from bistable.runs.stopping import is_interruption
from bistable.runs.summary import WandbProgress
from bistable.runs.wandb_run import WandbRun, WandbSettings


class MirrorToWandb(Callback):
    """A continued run keeps its id, and sends the evaluations that it has not sent yet."""

    def __init__(
        self, recorder: Recorder, settings: WandbSettings, name: str, group: str | None
    ) -> None:
        self.recorder, self.summary, self.name, self.group = recorder, recorder.summary, name, group
        self.progress = self.summary.wandb or WandbProgress(id=secrets.token_hex(6))
        self.summary.wandb, self.progress.failed = self.progress, False
        self.run, self._rows, self._open = WandbRun(settings, self._warn), 0, False

    def _warn(self, text: str) -> None:
        self.summary.say([Caution(text)])
        self.progress.failed = True

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        summary, self._open = self.summary, True
        self.run.start(
            self.recorder.folder,
            id=self.progress.id,
            name=self.name,
            group=self.group,
            job_type="train",
            config=summary.config | {"K": summary.K, "choices": summary.choices},
        )
        self.on_train_batch_end(trainer, solver)

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        metrics = self.recorder.evaluation.metrics
        if len(metrics) == self._rows or not self.run.active:
            return
        self._rows = len(metrics)
        for k, rows in metrics[metrics["k"] > self.progress.k].groupby("k"):
            weighted = k == solver.k and weights.has_weights(solver)
            self.run.log_evaluation(rows, weights.histograms(solver) if weighted else None)
            if self.run.active:
                self.progress.k = int(k)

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
        self.run.finish("diverged" if self.recorder.evaluation.all_diverged else "finished")

    def on_exception(self, trainer: Trainer, solver: Any, error: BaseException) -> None:
        self.run.finish("interrupted" if is_interruption(error) else "failed")
