"""The callback that writes `bounds.csv` at the end of a run."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.plugins.theory.bounds import check_bounds, require_checkable
from bistable.runs.files import write_table
from bistable.training.callbacks.recorder import Recorder


class CheckBounds(Callback):
    """Compares a finished run's measurements with the theoretical bounds, unless it diverged."""

    def __init__(self, recorder: Recorder, gamma: float | None) -> None:
        self.recorder, self.gamma = recorder, gamma

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        require_checkable(solver)

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        recorder, evaluation = self.recorder, self.recorder.evaluation
        recorder.bring_up_to_date()
        if not evaluation.all_diverged:
            table, refused = check_bounds(
                solver, evaluation.metrics, self.gamma, evaluation.rows.error
            )
            write_table(recorder.folder / "bounds.csv", table)
            recorder.summary.refused_bounds = refused
