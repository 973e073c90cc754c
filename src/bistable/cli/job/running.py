"""Running one job: training it, continuing it, or checking and keeping its finished run."""

import gc
import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cloudpickle
import torch
from pytorch_lightning import Callback

from bistable.cli.config.schema import Config
from bistable.cli.config.stored_settings import has_older_defaults
from bistable.cli.job import extensions
from bistable.cli.job.build import Builder
from bistable.cli.job.dry_run import dry_run
from bistable.cli.job.idle_keys import refuse_idle_data_keys, refuse_unused_model
from bistable.cli.job.place import Place
from bistable.cli.progress import warn
from bistable.cli.sweep.launchers import with_main_objects
from bistable.core.imports import collect_garbage
from bistable.core.registry import plugins
from bistable.core.signals import STOP
from bistable.distributed.process_group import ProcessGroup, broadcast
from bistable.distributed.sharding import UNSHARDED
from bistable.report.figures import figure_named
from bistable.runs.files import CHECKPOINT, damaged
from bistable.runs.identity import SHOWN, code_hashes
from bistable.runs.leftovers import remove_leftovers
from bistable.runs.repair import keeping_edits, missing_results, restore_metrics
from bistable.runs.summary import Description, Summary
from bistable.runs.unchanged import inputs_hash
from bistable.tracking.callback import MirrorToWandb
from bistable.tracking.run import Group
from bistable.tracking.settings import WandbSettings
from bistable.training.job import Job
from bistable.training.opening import describe_data, describe_solver, require_same_run
from bistable.training.train import Record, train

DEFAULT_THREADS = torch.get_num_threads()
# Imported objects are never freed. Freezing them speeds up the garbage collection before each job.
gc.freeze()


def run_job(
    config: Config,
    described: Description,
    earlier: Summary | None,
    place: Place,
    process_group: ProcessGroup | None,
    only_check: bool = False,
) -> None:
    """Train a job, or keep its stored run if that has ended.

    Args:
        config: The validated config.
        described: The config, choices and overrides that the summary records.
        earlier: The summary that the folder holds already, if any.
        place: The job's folder, name and sweep.
        process_group: The process group, or None for a single process.
        only_check: Refuse a stored run of other data or code as usual, but write nothing.
    """
    collect_garbage()
    local_processes = (
        process_group.ranks.local_world_size
        if process_group and process_group.ranks.starts_workers
        else 1
    )
    torch.set_num_threads(config.threads or max(DEFAULT_THREADS // local_processes, 1))
    figure_named(config.figure, plugins(config.given))
    inputs = inputs_hash(described.config, place.home)
    builder = Builder(config, place.home, earlier.K if earlier else None, process_group)
    if earlier is None and not has_older_defaults(described):  # any other job goes on as it began
        refuse_unused_model(config, described.overrides)
        refuse_idle_data_keys(config, described.overrides, builder.source)
    summary = Summary(**dict(described), code=code_hashes(described.config))
    if inputs == inputs_hash(described.config, place.home):  # no file changed while it was read
        summary.inputs_hash = inputs
    if earlier and (earlier.ended or only_check):
        accepted = _checked_copy(earlier, builder, summary.model_copy(deep=True), place.folder)
        if not only_check:
            _keep_ended_run(earlier, accepted, builder, summary, place)
    elif not only_check:
        _train(builder, summary, place)


def _checked_copy(earlier: Summary, builder: Builder, summary: Summary, folder: Path) -> Summary:
    """Raise `InputError` if the stored run had other data or code than this launch.

    Otherwise return a copy of its summary, updated with what this launch may change.
    """
    data, accepted = builder.data(), earlier.model_copy(deep=True)
    if summary.code:  # only then is there anything to probe, which takes a solver
        describe_solver(summary, builder.solver(data))
    else:
        describe_data(summary, data)
    require_same_run(accepted, summary, data, folder)
    accepted.note_known_faults(bool(data.random_scoring))
    if earlier.inputs_hash:  # the folder of an earlier release stays as it is
        accepted.inputs_hash = summary.inputs_hash
    accepted.config |= {key: summary.config[key] for key in SHOWN}
    return accepted


def _keep_ended_run(
    earlier: Summary, accepted: Summary, builder: Builder, summary: Summary, place: Place
) -> None:
    """Keep a run that has ended, and rebuild any of its results that have been deleted or cut."""
    folder = place.folder
    lost = ", ".join(missing_results(folder, earlier))
    if lost and not (folder / CHECKPOINT).exists():
        raise damaged(folder, ValueError(f"{lost} deleted or cut, and no checkpoint"))
    restore_metrics(folder, earlier, warn)
    remove_leftovers(folder)
    if lost:
        with keeping_edits(folder, earlier, warn):
            _train(builder, summary, place)
        warn(f"{folder} had lost all or part of {lost}, now rebuilt from the checkpoint.")
    elif accepted != earlier:
        accepted.write(folder)


def _train(builder: Builder, summary: Summary, place: Place) -> None:
    """Make a dry run, send the job to the workers if there are any, and train.

    The dry run comes first because Lightning cannot fit in one process alone once the process group
    has begun a job.
    """
    summary.cost.mb_per_replica = dry_run(builder, place.sweep) / 1e6
    STOP.check()
    if builder.process_group is None:
        return _fit(builder, summary, place)
    K = builder.steps(builder.data())
    threads = torch.get_num_threads()
    task = with_main_objects(
        partial(_fit_as_worker, builder.config, summary, place, K, threads), builder.config
    )
    with builder.process_group.job(builder.device):
        broadcast(cloudpickle.dumps(task))
        return _fit(builder, summary, place)


def _fit_as_worker(
    config: Config,
    summary: Summary,
    place: Place,
    K: int,
    threads: int,
    process_group: ProcessGroup,
) -> None:
    """Train a worker's part of the job that rank 0 has sent."""
    torch.set_num_threads(threads)
    _fit(Builder(config, place.home, K, process_group), summary, place)


def _fit(builder: Builder, summary: Summary, place: Place) -> None:
    """Build the solver, the measurements, the callbacks and the logger, and train."""
    config, folder, sweep = builder.config, place.folder, place.sweep
    summary.command = place.command
    builder.note_ignored(summary)
    solver = builder.solver(builder.data())
    if config.compile:
        solver.compile()
    measurements = extensions.measurements(config)
    # Callbacks and measurement objects may change their state when training ends. A job that has
    # any therefore cannot continue from the last checkpoint of a shorter job.
    has_stateful_extensions = config.callbacks or not all(
        inspect.isroutine(getattr(each, "func", None)) for each in measurements
    )
    from_shorter = (
        sweep is not None and not has_stateful_extensions and not builder.depends_on_K(solver)
    )
    record = Record(
        folder, summary, measurements, _wandb_mirror(config, place), builder.solver, from_shorter
    )
    trainer = {"logger": extensions.logger(config, folder)} | config.trainer
    sharding = builder.process_group.sharding if builder.process_group else UNSHARDED
    callbacks = extensions.callbacks(config, folder)
    train(solver, builder.steps(solver.data), record, callbacks, sharding, **trainer)


def _wandb_mirror(config: Config, place: Place) -> Callable[[Job], Callback]:
    """Return what builds the callback that mirrors the job in W&B, within its sweep's group."""
    group = None
    if place.sweep:
        depth = len(Path(place.name).parts)
        group = Group(place.sweep.group, place.folder.parents[depth - 1], depth)
    settings = WandbSettings.of(config.logger)
    return partial(MirrorToWandb, settings=settings, name=place.name, group=group)
