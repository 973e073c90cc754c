"""The callback that writes `bounds.csv` at the end of a run."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.plugins.theory.checking import check_bounds, require_checkable
from bistable.training.job import Job


class CheckBounds(Callback):
    """Compares a finished run's measurements with the theoretical bounds, unless it diverged."""

    def __init__(self, job: Job, gamma: float | None) -> None:
        self.job, self.gamma = job, gamma

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        require_checkable(solver)

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        evaluation = self.job.evaluation
        if evaluation.all_diverged:
            return
        table, refused = check_bounds(solver, evaluation.metrics, self.gamma, evaluation.rows.error)
        self.job.write_table("bounds.csv", table)
        self.job.add_to_summary("refused_bounds", refused)
