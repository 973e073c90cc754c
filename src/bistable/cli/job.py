"""One job, from its folder's state on disk to the finished run."""

import gc
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cloudpickle
import torch
from pytorch_lightning import Callback

from bistable.cli import extensions
from bistable.cli.build import Builder
from bistable.cli.cleaning import cleaning
from bistable.cli.command import reproducing_command
from bistable.cli.config import Config
from bistable.cli.launchers import carrying
from bistable.cli.progress import warn
from bistable.cli.rehearsal import rehearse
from bistable.core.sharing import WHOLE
from bistable.report.figures import figure_named
from bistable.runs.files import CHECKPOINT, damaged
from bistable.runs.identity import SHOWN, code_of
from bistable.runs.repair import keeping_edits, lacking, restore_metrics
from bistable.runs.stopping import STOP
from bistable.runs.summary import Description, Launch, Summary
from bistable.runs.wandb_run import Group
from bistable.runs.wandb_settings import WandbSettings
from bistable.training.bounds import CheckBounds
from bistable.training.opening import describe_data, describe_solver, require_same_run
from bistable.training.recorder import Recorder
from bistable.training.team import Team, from_leader
from bistable.training.train import Record, train
from bistable.training.wandb import MirrorToWandb

DEFAULT_THREADS = torch.get_num_threads()
# What has been imported stays, and each job's collection would take longer to pass over it.
gc.freeze()


@dataclass(frozen=True)
class Place:
    """Where a job runs. Relative paths to data start at `home`, where the command was given."""

    folder: Path
    name: str
    home: Path
    sweep: Launch | None


def run_job(
    config: Config, described: Description, earlier: Summary | None, place: Place, team: Team | None
) -> None:
    """`earlier` is the summary that the folder holds already, if any."""
    gc.collect()  # a worker's previous job, whose trainer and solver refer to each other
    sharers = team.seat.nearby if team and team.seat.starts else 1
    torch.set_num_threads(config.threads or max(DEFAULT_THREADS // sharers, 1))
    figure_named(config.figure)
    builder = Builder(config, place.home, earlier.K if earlier else None, team)
    folder = place.folder
    summary = Summary(**dict(described), code=code_of(described.config))
    if not (earlier and earlier.ended):
        return _train(builder, summary, place)
    restore_metrics(folder, earlier, warn)
    if not (lost := ", ".join(lacking(folder, earlier))):
        return _keep(builder, summary, earlier, folder)
    if not (folder / CHECKPOINT).exists():
        raise damaged(folder, ValueError(f"{lost} deleted or cut, and no checkpoint"))
    with keeping_edits(folder, warn):
        _train(builder, summary, place)
    return warn(f"{folder} had lost all or part of {lost}, now rebuilt from the checkpoint.")


def _keep(builder: Builder, summary: Summary, earlier: Summary, folder: Path) -> None:
    """A finished job needs no solver, unless the user's code is to be probed."""
    data, before = builder.data(), earlier.model_copy(deep=True)
    if summary.code:
        describe_solver(summary, builder.solver(data))
    else:
        describe_data(summary, data)
    require_same_run(earlier, summary, data, folder)
    earlier.config |= {key: summary.config[key] for key in SHOWN}
    if earlier != before:
        earlier.write(folder)


def _train(builder: Builder, summary: Summary, place: Place) -> None:
    """Lightning cannot fit alone within a team's job, so the rehearsal comes before that."""
    summary.cost.mb_per_replica = rehearse(builder, place.sweep) / 1e6
    STOP.check()
    if builder.team is None:
        return _fit(builder, summary, place)
    K, threads = builder.steps(builder.data()), torch.get_num_threads()
    task = carrying(partial(_follow, builder.config, summary, place, K, threads), builder.config)
    with builder.team.job(builder.device):
        from_leader(cloudpickle.dumps(task))
        return _fit(builder, summary, place)


def _follow(
    config: Config, summary: Summary, place: Place, K: int, threads: int, team: Team
) -> None:
    gc.collect()
    torch.set_num_threads(threads)
    _fit(Builder(config, place.home, K, team), summary, place)


def _fit(builder: Builder, summary: Summary, place: Place) -> None:
    config, folder, sweep = builder.config, place.folder, place.sweep
    summary.command = sweep.command if sweep else reproducing_command()
    builder.note_ignored(summary)
    solver = builder.solver(builder.data())
    if config.compile:
        solver.compile()
    measurements = extensions.measurements(config)
    # Whatever has seen a shorter job end is not in the state that a longer job would have it in.
    saw_the_end = config.callbacks or not all(
        inspect.isroutine(getattr(each, "func", None)) for each in measurements
    )
    from_shorter = sweep is not None and not saw_the_end and not builder.depends_on_K(solver)
    record = Record(folder, summary, measurements, list(_writers(builder, place)), from_shorter)
    trainer = {"logger": extensions.logger(config, folder)} | config.trainer
    share = builder.team.share if builder.team else WHOLE
    callbacks = extensions.callbacks(config, folder)
    train(solver, builder.steps(solver.data), record, callbacks, share, **trainer)


def _writers(builder: Builder, place: Place) -> Iterator[Callable[[Recorder], Callback]]:
    config, depth = builder.config, len(Path(place.name).parts)
    if config.bounds.check:
        yield partial(CheckBounds, gamma=config.bounds.gamma)
    if config.clean:
        yield partial(cleaning, config.clean, builder)
    group = (
        Group(place.sweep.group, place.folder.parents[depth - 1], depth) if place.sweep else None
    )
    settings = WandbSettings.of(config.logger)
    yield partial(MirrorToWandb, settings=settings, name=place.name, group=group)
