"""The callback that keeps a run folder current."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.callbacks import weights
from bistable.callbacks.evaluation import Evaluation
from bistable.metrics import latest, summarise
from bistable.runs import checkpoint
from bistable.runs.files import write_json, write_text
from bistable.runs.identity import CHECKPOINT, SUMMARY
from bistable.runs.mirror import Logger, Mirror
from bistable.runs.stopping import STOP
from bistable.solvers.base import Solver

# Seconds between two updates of the step in the summary, which the progress bar reads.
HEARTBEAT = 1.0


class Recorder(Callback):
    """Saves after each evaluation, and after `checkpoint_every` seconds without one.

    The checkpoint holds the metrics too and is written first. All other files follow from it, so
    a crash at any point loses no row and doubles none.
    """

    def __init__(
        self,
        folder: Path,
        summary: dict[str, Any],
        solver: Solver,
        evaluation: Evaluation,
        logger: Logger,
        checkpoint_every: float,
    ) -> None:
        self.folder, self.summary, self.solver, self.evaluation = (
            folder,
            summary,
            solver,
            evaluation,
        )
        self.mirror, self.checkpoint_every = Mirror(logger, self.note), checkpoint_every
        self._csv, self._rows = "", 0
        self._saved = self._beaten = self._began = time.monotonic()
        self._steps, self._seconds = 0, 0.0

    def note(self, text: str) -> None:
        self.summary["notes"].append(text)

    def restore(self, folder: Path) -> None:
        state = checkpoint.load(folder / CHECKPOINT)
        self.solver.set_extra_state(state)
        if self.solver.optimizer is not None:
            self.solver.optimizer.load_state_dict(state["optimizer"])
        self.evaluation.load_state_dict(state["metrics"])

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        self.save()

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._began = time.monotonic()

    def on_before_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._steps += 1
        self._seconds += time.monotonic() - self._began

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        now = time.monotonic()
        if len(self.evaluation.metrics) > self._rows or now > self._saved + self.checkpoint_every:
            self.save()
        elif now > self._beaten + HEARTBEAT:
            self.write_summary()
        STOP.check()

    def save(self) -> None:
        optimizer, metrics = self.solver.optimizer, self.evaluation.metrics
        state = self.solver.get_extra_state() | {
            "optimizer": optimizer and optimizer.state_dict(),
            "metrics": self.evaluation.state_dict(),
        }
        checkpoint.save(self.folder / CHECKPOINT, state)
        new = metrics[self._rows :]
        self._csv += new.to_csv(index=False, header=not self._rows, lineterminator="\n")
        self._rows, self._saved = len(metrics), time.monotonic()
        write_text(self.folder / "metrics.csv", self._csv)

        last = latest(metrics)
        self.summary["results"] = {name: asdict(value) for name, value in summarise(last).items()}
        self.summary["diverged_repeats"] = last["repeat"][last["diverged"] == 1].tolist()
        if weights.reweights(self.solver):
            self.summary["weights"] = weights.histograms(self.solver)
        if self._steps:
            self.summary["cost"]["ms_per_step"] = 1e3 * self._seconds / self._steps
        self._mirror_new_rows()
        self.write_summary()

    def _mirror_new_rows(self) -> None:
        metrics, progress = self.evaluation.metrics, self.summary["wandb"]
        for k, rows in metrics[metrics["k"] > progress["k"]].groupby("k"):
            current = k == self.solver.k
            self.mirror.log_evaluation(rows, self.summary.get("weights") if current else None)
            if self.mirror.run is not None:
                progress["k"] = int(rows["k"].iloc[0])

    def write_summary(self, **changes: Any) -> None:
        self.summary.update(changes, k=self.solver.k)
        self._beaten = time.monotonic()
        write_json(self.folder / SUMMARY, self.summary)
