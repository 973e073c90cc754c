"""What a plugin's callbacks know of the run that is being trained, and how they add results."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from torch import nn

from bistable.data.replicas import Replicas
from bistable.models.restore import tensors_of
from bistable.runs import checkpoint
from bistable.runs.files import FINAL_MODEL, write_table
from bistable.solvers.base import Solver
from bistable.training.callbacks.recorder import Recorder


class Job:
    """The run that is being trained, as `Plugin.callbacks` gets it.

    Attributes:
        folder: The run's folder.
        config: The job's config, as nested dictionaries.
        solver: The solver that is trained.
        evaluation: The run's `Evaluation`. In `on_fit_end`, its `metrics` include the last step.
        new_solver: Builds an untrained solver with the job's settings on other data. It is None
            under `bistable.run`, which is given a solver and cannot build another.
        wandb_tables: Tables that are uploaded to W&B when the run ends, by their names.
    """

    def __init__(
        self, recorder: Recorder, solver: Solver, new_solver: Callable[[Replicas], Solver] | None
    ) -> None:
        self.recorder, self.summary = recorder, recorder.summary
        self.folder, self.config = recorder.folder, recorder.summary.config
        self.solver, self.evaluation, self.new_solver = solver, recorder.evaluation, new_solver
        self.wandb_tables: dict[str, pd.DataFrame] = {}

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Write a table to the CSV file `name` in the run's folder, without its index."""
        write_table(self.folder / name, table)

    def write_model(self, module: nn.Module) -> None:
        """Save a module's weights as the run's final model, which `load_model` then returns."""
        weights = {name: value.cpu() for name, value in tensors_of(module).items()}
        checkpoint.save(self.folder / FINAL_MODEL, {"w": weights})

    def add_to_summary(self, key: str, entry: Any) -> None:
        """Store numbers, strings, lists or dictionaries under a new key of `summary.json`."""
        self.summary.add_entry(key, entry)

    def announce(self, stage: str | None) -> None:
        """Show beside the progress bar what the job is doing, until another stage or None."""
        self.summary.stage = stage
        self.recorder.write_summary()
