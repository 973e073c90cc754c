"""The callback that keeps a run folder current."""

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint

from bistable.core.attributes import describe_unsavable
from bistable.core.errors import Caution, InputError
from bistable.core.evaluation_steps import is_due
from bistable.core.signals import Interrupted, is_interruption
from bistable.distributed.callbacks import any_interrupted, checkpoint_of_rank_zero
from bistable.measurements import weights
from bistable.measurements.classes import recall_table
from bistable.measurements.learned import learned_table
from bistable.measurements.table import summarise
from bistable.runs import checkpoint
from bistable.runs.continuation import index_finished, shorter_jobs
from bistable.runs.failure import explain_failure
from bistable.runs.files import (
    CHECKPOINT,
    LEARNED,
    METRICS,
    RECALLS,
    ROWS,
    STEPS,
    TIMING,
    write_table,
    write_text,
)
from bistable.runs.history import as_csv
from bistable.runs.leftovers import remove_leftovers
from bistable.runs.repair import lines, result_files
from bistable.runs.staleness import edits, other_code_warnings
from bistable.runs.state import capture, restore_state
from bistable.runs.summary import Summary
from bistable.solvers.steps import callbacks_of
from bistable.training.callbacks.evaluation import Evaluation
from bistable.training.guessing import warn_of_guessing

# Seconds between two updates of the step in the summary, which the progress bar reads.
HEARTBEAT = 1.0
# Each save writes all rows. To keep the total cost of saving linear in the number of rows, an
# evaluation triggers a save only once the rows have grown by this factor since the last one.
GROWTH = 1.25


def resume(
    trainer: Trainer, solver: Any, evaluation: Evaluation, content: dict[str, Any] | None
) -> None:
    """Restore this process's state from the `content` of rank 0's checkpoint, if there is one."""
    if trainer.world_size > 1:
        content = checkpoint_of_rank_zero(content, solver.data.fingerprint())
    if content is not None:
        restore_state(content, solver, [c for c in callbacks_of(trainer) if c is not evaluation])
        evaluation.load_state_dict(content["metrics"])
        trainer.should_stop = content.get("stopped", False) or evaluation.all_diverged


class Recorder(Checkpoint):
    """A callback that resumes from a run folder, and saves the run to it during training.

    It saves as evaluations add up, and at least every `checkpoint_every` seconds. The checkpoint
    holds the metrics and the summary too, and is written first. All other files follow from it, so
    a crash at any point neither loses a row nor duplicates one. Lightning calls a `Checkpoint`
    after the other callbacks, whose state is then that of the finished step.

    Args:
        from_shorter: Whether the run may start from the final checkpoint of a job beside its folder
            that differs only by a smaller K.
    """

    def __init__(
        self,
        folder: Path,
        summary: Summary,
        evaluation: Evaluation,
        from_shorter: bool = False,
    ) -> None:
        self.folder, self.summary, self.evaluation = folder, summary, evaluation
        self.checkpoint_every = summary.config.get("checkpoint_every", 60)
        self.from_shorter = from_shorter
        self._saved_rows = 0
        self._saved_at = self._summary_written_at = time.monotonic()
        self._started = False

    def setup(self, trainer: Trainer, solver: Any, stage: str) -> None:
        self.trainer, self.solver = trainer, solver
        stored = self.folder / CHECKPOINT
        content = checkpoint.load(stored) if stored.exists() else self._checkpoint_of_shorter_job()
        try:
            resume(trainer, solver, self.evaluation, content)
        except (KeyError, RuntimeError) as error:
            if is_interruption(error):
                raise
            raise InputError(
                f"The checkpoint in {self.folder} does not fit today's code ({error}). "
                "Restore the code that wrote it, or choose another folder."
            ) from error

    def _checkpoint_of_shorter_job(self) -> dict[str, Any] | None:
        """Return the checkpoint of the longest finished job that this one can continue, if any."""
        if not self.from_shorter:
            return None
        for folder, other in shorter_jobs(self.folder, self.summary):
            if (
                other_code_warnings(other)
                or other.code != self.summary.code
                or edits(other, self.summary)
            ):
                self.summary.say([f"{folder.name} is of other code, so no job continues it."])
                continue
            try:
                content = checkpoint.load(folder / CHECKPOINT)
            except InputError as error:
                self.summary.say([Caution(f"No job continues {folder.name}: {error}")])
                continue
            if content.get("lost") or content.get("stopped"):
                break
            self.summary.continued_from = folder.name
            return content
        return None

    def on_fit_start(self, trainer: Trainer, solver: Any) -> None:
        """Send the earlier evaluations to the loggers, which start afresh with each launch."""
        if len(metrics := self.evaluation.metrics):
            on_schedule = metrics["k"].map(lambda k: is_due(k, self.evaluation.every))
            self.evaluation.log_rows(
                trainer, metrics[on_schedule | (metrics["k"] == self.summary.K)]
            )

    def on_train_start(self, trainer: Trainer, solver: Any) -> None:
        self._started = True
        remove_leftovers(self.folder)
        self.write_summary()  # first, since reports look for this file
        self.save()

    def on_train_batch_end(self, trainer: Trainer, solver: Any, *_: Any) -> None:
        if solver.k == self.summary.K:
            return  # callbacks have yet to see the end of the epoch
        now = time.monotonic()
        grown = len(self.evaluation.history) >= GROWTH * max(self._saved_rows, 1)
        due = grown or now > self._saved_at + self.checkpoint_every
        stopping = any_interrupted(trainer)
        if stopping or due:
            self.save()
        elif now > self._summary_written_at + HEARTBEAT:
            self.write_summary()
        if stopping:
            raise Interrupted

    def on_train_end(self, trainer: Trainer, solver: Any) -> None:
        self.save()

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        self.bring_up_to_date()
        self.summary.status = "diverged" if self.evaluation.all_diverged else "finished"
        self.summary.stopped_early = (
            self.summary.status == "finished" and solver.k != self.summary.K
        )
        warn_of_guessing(self.summary, solver, self.evaluation)
        lengths = {name: lines(self.folder / name) for name in result_files(self.summary)}
        self.summary.lines = {name: length for name, length in lengths.items() if length}
        self.write_summary()
        if self.from_shorter:
            index_finished(self.folder, self.summary)

    def on_exception(self, trainer: Trainer, solver: Any, error: BaseException) -> None:
        if not self._started:
            return
        if is_interruption(error):
            self.summary.status = "interrupted"
        else:
            message = explain_failure(error, self.folder)
            self.summary.status = "failed"
            self.summary.error = message
        with suppress(InputError):
            self.write_summary()

    def bring_up_to_date(self) -> None:
        """Measure and save a run that takes no step in this launch, as it has taken its last.

        That happens if an earlier launch was interrupted after the last step.
        """
        if not self._started:
            self._started = True
            self.evaluation.measure(self.solver)
            self.save()

    def save(self) -> None:
        """Write the checkpoint, and then the tables and the summary that follow from it."""
        others = [c for c in callbacks_of(self.trainer) if c is not self.evaluation]
        content = capture(self.solver, others)
        content["metrics"] = self.evaluation.state_dict()
        content["stopped"] = bool(self.trainer.should_stop)
        content["lost"] += content["metrics"]["lost"]
        if content["lost"]:
            cause = describe_unsavable(content["lost"])
            self.summary.say([Caution(f"This run could not be continued if it stopped: {cause}")])
        self._summarise()
        content["summary"] = self.summary.model_dump_json()
        checkpoint.save(self.folder / CHECKPOINT, content)
        self._saved_at = time.monotonic()
        self._write_tables()
        self.write_summary()

    def _write_tables(self) -> None:
        self._saved_rows = len(self.evaluation.history)
        if self.evaluation.rows:
            self.evaluation.rows.write(self.folder / ROWS)
        write_text(self.folder / METRICS, as_csv(self.evaluation.metrics))
        costs = self.evaluation.timing.round(6)
        timing = costs.to_csv(index=False, lineterminator="\n", float_format="%.15g")
        write_text(self.folder / TIMING, timing)
        if len(steps := self.evaluation.steps):
            write_text(self.folder / STEPS, steps.to_csv(index=False, lineterminator="\n"))
        if len(learned := learned_table(self.solver)):
            write_table(self.folder / LEARNED, learned)
        if len(recalls := recall_table(self.solver.data, self.evaluation.class_counts)):
            write_table(self.folder / RECALLS, recalls)

    def _summarise(self) -> None:
        """Copy the results of the latest evaluation, and the cost of a step, into the summary."""
        summary, last = self.summary, self.evaluation.history.last
        summary.k, summary.best_k = self.solver.k, self.evaluation.best_k
        summary.results = {
            name: {
                "mean": value.mean,
                "interval": math.nan if value.lacks == "rows" else value.interval,
                "n": value.n,
            }
            for name, value in summarise(last, self.evaluation.rows.error).items()
        }
        summary.diverged_repeats = last["repeat"][last["diverged"] == 1].tolist()
        if weights.has_weights(self.solver):
            summary.weights = weights.histograms(self.solver)
        k, seconds, *_ = self.evaluation.timing.iloc[-1]
        if k and math.isfinite(seconds):
            summary.cost.ms_per_step = float(1e3 * seconds / k)

    def write_summary(self) -> None:
        self.summary.k = self.solver.k
        self._summary_written_at = time.monotonic()
        self.summary.write(self.folder)
