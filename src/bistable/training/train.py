"""The one function that assembles and trains a run, for the command and for `bistable.run`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import LambdaCallback

from bistable.core.errors import InputError, did_you_mean
from bistable.core.registry import plugins
from bistable.core.settings import HALF
from bistable.core.signals import STOP
from bistable.data.replicas import Replicas
from bistable.distributed.callbacks import DestroyProcessGroup, WorkerCheckpoint
from bistable.distributed.sharding import UNSHARDED, Sharding
from bistable.measurements.columns import Measurement
from bistable.measurements.table import KEYS
from bistable.runs.files import ENCODING_ARRAYS, replacing
from bistable.runs.identity import earlier_summary
from bistable.runs.staleness import other_code_warnings
from bistable.runs.summary import Summary
from bistable.solvers.base import Solver
from bistable.training.callbacks.best import WriteBestModel
from bistable.training.callbacks.evaluation import Evaluation
from bistable.training.callbacks.recorder import Recorder, resume
from bistable.training.callbacks.seeding import SeedEachStep
from bistable.training.fit import fit
from bistable.training.job import Job
from bistable.training.opening import describe_solver, require_same_run

# Without K, epochs or a budget, a run takes DEFAULT_EPOCHS epochs, but at least FEWEST_STEPS steps
# and at most MOST_STEPS.
DEFAULT_EPOCHS, FEWEST_STEPS, MOST_STEPS = 60, 200, 4000


def steps_for(epochs: float, size: int, per_step: int) -> int:
    """Return the outer steps for so many epochs, clamped to FEWEST_STEPS and MOST_STEPS."""
    return min(max(math.ceil(epochs * size / per_step), FEWEST_STEPS), MOST_STEPS)


@dataclass(frozen=True)
class Record:
    """What a run measures and where it writes, in a folder that the caller has locked.

    Attributes:
        summary: The run's summary, with its `config` and the hashes of its `code`. Training fills
            in the rest.
        mirror: Builds a callback that copies the results elsewhere, such as to W&B.
        new_solver: Builds another solver with the same settings, for plugins.
        from_shorter: Whether the run may start from the final checkpoint of a job beside its folder
            that differs only by a smaller K.
    """

    folder: Path
    summary: Summary
    measurements: Sequence[Measurement] = ()
    mirror: Callable[[Job], Callback] | None = None
    new_solver: Callable[[Replicas], Solver] | None = None
    from_shorter: bool = False


def train(
    solver: Solver,
    K: int,
    record: Record | None = None,
    callbacks: Sequence[Callback] = (),
    sharding: Sharding = UNSHARDED,
    /,
    **trainer: Any,
) -> pd.DataFrame:
    """Train up to step K, and return the evaluations. `trainer` has the `Trainer`'s arguments.

    A folder that holds this run already is continued, and one that holds another is refused.
    Without a `record`, nothing is measured or written. Of several processes, the first writes.
    """
    if record is None:
        stoppable = LambdaCallback(on_train_batch_end=lambda *_: STOP.check())
        fit(solver, K, [SeedEachStep(lambda _: None), *callbacks, stoppable], **trainer)
        return pd.DataFrame(columns=KEYS)
    folder, summary = record.folder, record.summary
    solver.accept(replace(sharding, half=trainer.get("precision") == HALF))
    solver.set_run_length(K)
    config = summary.config
    evaluation = Evaluation(config["eval_every"], record.measurements, config["eval_epochs"])
    own = [SeedEachStep(summary.say), evaluation, _CheckColumns(summary.config, evaluation)]
    trainer.setdefault("default_root_dir", folder / "lightning")
    if sharding.rank:
        worker = WorkerCheckpoint(partial(resume, evaluation=evaluation, content=None))
        fit(solver, K, [*own, *callbacks, worker], sharding, **trainer)
        return evaluation.metrics

    summary.status = "running"
    summary.K = K
    summary.schedule_depends_on_K = solver.schedule_depends_on_K
    summary.eval_every = evaluation.interval_for(solver) if config["eval_epochs"] else None
    summary.processes = sharding.world_size
    describe_solver(summary, solver)
    if earlier := earlier_summary(folder, summary):
        require_same_run(earlier, summary, solver.data, folder)
        summary.cost, summary.wandb = earlier.cost, earlier.wandb
        summary.continued_from = earlier.continued_from
        summary.say(other_code_warnings(earlier))
        summary.inherit_origin(earlier)
    summary.note_known_faults(bool(solver.data.random_scoring))
    if arrays := solver.data.samples.encoding.get("arrays"):  # the summary only names them
        with replacing(folder / ENCODING_ARRAYS) as file:
            np.savez_compressed(file, **arrays)

    recorder = Recorder(folder, summary, evaluation, record.from_shorter)
    writers: list[Callback] = [DestroyProcessGroup()] if sharding.world_size > 1 else []
    writers += _writers(Job(recorder, solver, record.new_solver), record)
    fit(solver, K, [*own, *callbacks, *writers, recorder], sharding, **trainer)
    return evaluation.metrics


def _writers(job: Job, record: Record) -> list[Callback]:
    """Return the callbacks that add to a run's results, in the order in which they end the run."""
    writers: list[Callback] = [_BringUpToDate(job.recorder)]
    for plugin in plugins(job.config):
        writers += plugin.callbacks(job)
    if record.mirror:
        writers.append(record.mirror(job))
    if job.solver.data.folds:
        writers.append(WriteBestModel(job.folder, job.evaluation))
    return writers


class _BringUpToDate(Callback):
    """Sees to it that the last step has been measured before any other callback ends the run."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        self.recorder.bring_up_to_date()


class _CheckColumns(Callback):
    """Checks that the first evaluation has each `objective`, and no metric named as a setting."""

    def __init__(self, config: dict[str, Any], evaluation: Evaluation) -> None:
        self.config, self.evaluation = config, evaluation

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        measured = self.evaluation.metrics.columns.difference(KEYS)
        for name in map(str, np.ravel(self.config.get("objective", []))):
            if name not in measured:
                hint = did_you_mean(name, measured) or f" Choose from: {', '.join(measured)}."
                raise InputError(f"objective={name} is not a metric of this run.{hint}")
        clashes = measured.intersection(list(self.config.get("settings", ())))
        if len(clashes):
            raise InputError(
                f"settings has {clashes[0]!r}, which is a metric. Rename that setting."
            )
