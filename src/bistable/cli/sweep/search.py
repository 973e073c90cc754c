"""Searches: sweeps whose trials are proposed by a third-party Hydra sweeper, such as Optuna's."""

import math
import sys
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, ListConfig, OmegaConf

from bistable.cli.conclusion import conclude, remove_if_unused
from bistable.cli.config import stored_settings
from bistable.cli.config.idle_keys import refuse_idle_keys
from bistable.cli.config.messages import plain_errors
from bistable.cli.config.overrides import essentials
from bistable.cli.config.schema import compose_job, describe
from bistable.cli.job.launch import launch, sweep_folder
from bistable.cli.progress import console, watching
from bistable.cli.stored_launch import stored_arguments, trials_in
from bistable.cli.sweep.launchers import own_workers, with_main_objects
from bistable.cli.sweep.manifest import Refused, ResumedSweep, new_manifest, undone_if_refused
from bistable.cli.sweep.search_space import corners
from bistable.core.errors import InputError, first_line
from bistable.core.registry import plugins
from bistable.core.signals import STOP, Interrupted
from bistable.measurements.metrics import metric_table
from bistable.runs.identity import resume_command
from bistable.runs.leftovers import remove_leftovers
from bistable.runs.summary import Description, Manifest, Summary

BEST = "optimization_results.yaml"


@dataclass(frozen=True)
class TrialPlanner:
    """Gives each trial of a search its folder and its config.

    Attributes:
        stored: The trials that the folder holds already, by name.
        template: A stored trial whose settings new trials inherit, and its config as composed
            today. It is None unless the stored trials have older defaults.
        source: The search that `--resume` continues or repeats, if any.
    """

    folder: Path
    stored: dict[str, Description]
    template: tuple[Description, Description] | None
    source: ResumedSweep | None

    def place(self, job: Description, proposed: str) -> tuple[str, Description]:
        """Return the name and the config of the trial that the sweeper would put in `proposed`."""
        today = job
        wanted = essentials(job.overrides)
        same = (name for name, each in self.stored.items() if essentials(each.overrides) == wanted)
        if name := next(same, None):
            job = stored_settings.with_stored_config(job, self.stored[name])
        else:
            # A sweeper numbers its trials from 0 in each launch.
            others = (f"{proposed}-{n}" if n > 1 else proposed for n in count(1))
            name = next(each for each in others if each not in self.stored)
            if self.template:
                job = stored_settings.changed_alike(*self.template, job)
        if self.source:
            self.source.check(job)
        else:
            stored_settings.require_no_stored_code(job, today, self.folder)
        return name, job


def search(
    root: DictConfig,
    context: HydraContext,
    folder: Path,
    arguments: list[str],
    source: ResumedSweep | None = None,
) -> None:
    """Run the trials that the sweeper proposes, except those that the folder holds already.

    Diverged jobs are answers here and not failures: a search is expected to meet some.
    """
    goals = _set_directions(root) if "optuna" in root.hydra.sweeper._target_ else None
    stored: dict[str, Description] = dict(trials_in(folder))
    known_jobs = source.jobs if source else stored
    older = [job for job in known_jobs.values() if stored_settings.has_older_defaults(job)]
    if earlier := Manifest.read(folder):
        if earlier.jobs:
            raise InputError(
                f"{folder} holds a grid. Continue it with `{resume_command(folder)}`, or choose "
                "another folder."
            )
        began = essentials(stored_arguments(earlier.command).overrides)
        if older and not source and began != essentials(arguments):
            raise stored_settings.older_defaults_refusal(folder)
    elif not source and _has_known_space(root.hydra.sweeper):
        refuse_idle_keys(arguments, corners(context.config_loader, root, arguments))
    template = None
    if older:
        template = older[0], compose_job(context.config_loader, root, older[0].overrides)
    task = with_main_objects(
        partial(trial, goals, TrialPlanner(folder, stored, template, source)), [root, arguments]
    )
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=task, config=root
    )
    with undone_if_refused(folder):
        new_manifest(folder, root.hydra.runtime.choices.get("experiment"), source).write(folder)
        STOP.lead(folder)
        try:
            with watching(folder), own_workers(root.hydra.launcher), plain_errors():
                sweeper.sweep(arguments)
        except InputError as error:
            if stored and trials_in(folder) == stored:
                raise Refused(str(error)) from None
            raise
        finally:
            if not isinstance(sys.exception(), Refused):
                _conclude(folder, STOP.requested or isinstance(sys.exception(), Interrupted))
    if (folder / BEST).exists():
        console().print(f"The best trial, from {folder / BEST}:\n{(folder / BEST).read_text()}")


def _has_known_space(sweeper: DictConfig) -> bool:
    """Return whether the sweeper is Optuna's, and overrides alone say where it searches."""
    return "optuna" in sweeper._target_ and not (
        sweeper.search_space or sweeper.custom_search_space
    )


def _conclude(folder: Path, is_interrupted: bool) -> None:
    """Remove leftover files, and report the trials that have ended or the interruption."""
    remove_leftovers(folder)
    jobs = [name for name, summary in trials_in(folder).items() if summary.ended]
    if is_interrupted:
        jobs.append("the job that was interrupted")
    conclude(folder, jobs, {}, diverging_fails=False)


def _set_directions(root: DictConfig) -> dict[str, str]:
    """Return "minimize" or "maximize" for each objective, and pass these on to Optuna.

    The user's `hydra.sweeper.direction` wins. Without it, the direction follows from the name of
    the metric.
    """
    names = _as_list(root.objective or "heldout_loss")
    sweeper = root.hydra.sweeper
    ways = _as_list(sweeper.direction)
    if isinstance(sweeper.direction, Enum):  # the plugin's default; users give text
        config: Any = OmegaConf.to_container(root)
        known = metric_table(plugins(config))
        ways = [known[name].direction for name in map(str, names) if name in known]
    if len(ways) != len(names) or not set(ways) <= {"minimize", "maximize"}:
        raise InputError(
            f"Say whether less or more is better for objective={root.objective}: add "
            "hydra.sweeper.direction=minimize or =maximize, or a list with one for each objective."
        )
    if _stored_directions(sweeper.get("storage")).get(sweeper.get("study_name"), ways) != ways:
        raise InputError(
            f"The study {sweeper.study_name} was begun in another direction than "
            f"{', '.join(ways)}, and would keep it. Choose another hydra.sweeper.study_name."
        )
    sweeper.direction = ways
    return dict(zip(names, ways, strict=True))


def _stored_directions(storage: Any) -> dict[str, list[str]]:
    """Return the directions of each study in Optuna's `storage`, by the study's name."""
    import optuna

    try:
        studies = optuna.get_all_study_summaries(storage) if isinstance(storage, str) else []
    except Exception as error:  # of whichever database
        raise InputError(
            f"hydra.sweeper.storage cannot be opened: {first_line(error)}. Give an "
            "address such as sqlite:///x.db, in a folder that exists."
        ) from error
    return {each.study_name: [way.name.lower() for way in each.directions] for each in studies}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | ListConfig) else [value]


def trial(
    goals: dict[str, str] | None, trials: TrialPlanner, composed: DictConfig
) -> float | list[float]:
    """Run one trial, and return the mean over its repeats of each `objective`.

    If any repeat has diverged, return the worst possible value, since the mean over the other
    repeats would look too good. `goals` holds each objective's direction, if that is known.
    """
    hydra = HydraConfig.get()
    job_name, job = trials.place(describe(composed, hydra), str(hydra.sweep.subdir))
    names = _as_list(job.config["objective"])
    folder = sweep_folder(hydra) / job_name
    if goals and _as_list(composed.objective or "heldout_loss") != list(goals):
        raise InputError("All trials need the same objective. Give it once, and do not sweep it.")
    failure = launch(composed, planned={job_name: job}, name=job_name)
    remove_if_unused(Path(hydra.runtime.output_dir))
    if failure:
        raise InputError(f"{job_name}: {failure}")
    summary = Summary.read(folder)
    if summary is None or not summary.ended:
        raise Interrupted
    values = []
    for name in names:
        if name not in summary.results and not summary.diverged_repeats:
            raise InputError(f"objective={name} is not a metric of {folder}. Choose another.")
        mean = None if summary.diverged_repeats else summary.results[name]["mean"]
        worst = -math.inf if goals and goals.get(name) == "maximize" else math.inf
        values.append(worst if mean is None else float(mean))
    return values if len(values) > 1 else values[0]
