"""The grid sweeper, which replaces Hydra's basic sweeper.

It can be launched into the same folder again, runs shorter jobs first so that longer ones can
continue them, and goes on when a job fails.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from bistable.cli.command import quoted, sweeping_into
from bistable.cli.conclusion import conclude, failure_report, remove_if_unused
from bistable.cli.config import stored_settings
from bistable.cli.config.idle_keys import refuse_idle_keys
from bistable.cli.config.overrides import Overrides, as_dict, as_list, essentials
from bistable.cli.config.schema import compose_job
from bistable.cli.config.stored_settings import has_older_defaults
from bistable.cli.job.launch import launch
from bistable.cli.progress import warn, watching
from bistable.cli.sweep import launchers, plan
from bistable.cli.sweep.manifest import Refused, ResumedSweep, new_manifest, undone_if_refused
from bistable.cli.sweep.plan import Job
from bistable.core.errors import InputError, first_line
from bistable.core.memory import available_bytes
from bistable.core.signals import STOP
from bistable.runs.continuation import index_finished
from bistable.runs.files import CHECKPOINT, in_use
from bistable.runs.identity import earlier_summary, key_of, signature
from bistable.runs.leftovers import remove_leftovers
from bistable.runs.summary import Description, Launch, Manifest, PlannedJob


class GridSweeper:
    """Sweeps the grid `hydra.sweeper.params`, once for each of `hydra.sweeper.cases`.

    Args:
        root: The sweep's own composed config, with its `hydra` section.
        context: Hydra's config loader and callbacks.
        folder: The sweep's output folder.
        source: The sweep that `--resume` continues. All jobs then have its stored settings.

    Attributes:
        group: If set, it replaces the name of the runs' group in W&B.
        settings: The launcher's config.
        earlier: The manifest that the folder held before this launch, if any.
        failures: The error message of each failed job, by the job's name.
    """

    def __init__(
        self,
        root: DictConfig,
        context: HydraContext,
        folder: Path,
        source: ResumedSweep | None = None,
    ) -> None:
        self.root = sweeping_into(deepcopy(root), folder)
        self.context = context
        self.folder = folder
        self.source = source
        self.group = ""
        self.settings = self.root.hydra.launcher
        self.earlier = Manifest.read(folder)
        self.failures: dict[str, str] = {}

    def sweep(self, grid: list[Overrides], arguments: Sequence[str] = ()) -> None:
        """Run the jobs of `grid` and report them. `arguments` are the overrides as typed."""
        jobs = self.plan(grid)
        if not any(has_older_defaults(job.described) for job in jobs):  # those go on as they began
            refuse_idle_keys(arguments, (job.described for job in jobs))
        with undone_if_refused(self.folder):
            self.run(jobs)
        conclude(self.folder, [job.name for job in jobs], self.failures)

    # Planning.

    def grid(self, arguments: list[str]) -> list[Overrides]:
        """Return the overrides of each job that the experiment and the command line ask for."""
        loader, settings = self.context.config_loader, self.root.hydra.sweeper
        parse = partial(plan.parse, OverridesParser.create(config_loader=loader))
        params = parse([f"{key}={values}" for key, values in (settings.params or {}).items()])
        cases = [parse(case.split()) for case in settings.cases or []]
        grid = plan.expand(params, cases, parse(arguments), {*loader.list_groups("")}, warn)
        if any(key_of(key).split(".")[0] in ("tune", "tuning") for key in plan.varying(grid)):
            raise InputError(
                "tune and tuning.* cannot be swept. Several keys are a list, as in "
                "'tune=[inner.lr,outer.lr]'."
            )
        return plan.without_other_solvers_keys(grid, as_dict(arguments), self._compose)

    def refuse_idle_keys(self, arguments: list[str], grid: list[Overrides]) -> None:
        """Raise `InputError` if one of the `arguments` has no effect on any job of a new sweep."""
        if self.earlier is None:  # an existing sweep may go on with the keys it began with
            refuse_idle_keys(arguments, (self._compose(as_list(job)) for job in grid))

    def _compose(self, overrides: list[str], number: int = 0) -> Description:
        return compose_job(self.context.config_loader, self.root, overrides, number)

    def plan(
        self, grid: list[Overrides], names: Sequence[str] = (), like: Sequence[Description] = ()
    ) -> list[Job]:
        """Return the jobs of `grid`, each with its config, its number and its folder's name.

        Args:
            grid: The overrides of each job.
            names: The jobs' names. By default they are made from the keys that vary in `grid`.
            like: Jobs whose settings new jobs inherit, as a winner inherits its candidate's.
        """
        stored: dict[str, Description] = dict(self.earlier.jobs if self.earlier else {})
        stored |= self.source.jobs if self.source else {}
        by_overrides = {essentials(job.overrides): name for name, job in stored.items()}
        # A job keeps its number when a second launch adds others, since its config may use it.
        unused_numbers = count(max(map(_number, stored.values()), default=-1) + 1)
        jobs, composed = [], []
        for name, values in zip(names or self.names(grid), grid, strict=True):
            overrides = as_list(values)
            stored_name = by_overrides.get(essentials(overrides))
            same = stored.get(stored_name or "")
            number = _number(same) if same else next(unused_numbers)
            if self.source or (not same and any(map(has_older_defaults, like))):
                origin = same or stored_settings.nearest([*stored.values(), *like], overrides)
                described = self._resumed(origin, overrides, number)
                if self.source:
                    self.source.check(described)
            else:
                described = today = self._compose(overrides, number)
                name = _custom_subdir(today) or name
                if same:
                    described = stored_settings.with_stored_config(today, same)
                    stored_settings.require_no_stored_code(described, today, self.folder)
                    composed.append((described, today))
                elif any(map(has_older_defaults, stored.values())):
                    raise stored_settings.older_defaults_refusal(self.folder)
            jobs.append(Job(stored_name or name, described, number))
        stored_settings.warn_of_kept_settings(composed)
        return self._reuse_stored_folders(jobs, stored)

    def names(self, grid: list[Overrides]) -> list[str]:
        """Return a name for each job. Under `--resume`, none is the name of a stored job."""
        if self.source is None:
            return plan.names(grid)
        return plan.names(grid, plan.varying(grid), taken=self.source.jobs)

    def _resumed(self, origin: Description, overrides: list[str], number: int) -> Description:
        """Return a job with the stored settings of `origin`, changed as `overrides` ask."""

        def compose(given: list[str]) -> Description:
            return self._compose(given, number if given == overrides else _number(origin))

        return stored_settings.resumed(origin, overrides, compose)

    def _reuse_stored_folders(self, jobs: list[Job], stored: dict[str, Description]) -> list[Job]:
        """Rename each job whose config is already `stored`, even under other overrides."""
        known = {signature(job.config): name for name, job in stored.items()}
        for job in jobs:
            if job.name not in stored:
                job.name = known.get(signature(job.described.config), job.name)
        first = {job.name: job for job in reversed(jobs)}
        if self.source:  # an added value may be one that the jobs have anyway, such as seed=0
            return [first[job.name] for job in jobs]
        if len(first) < len(jobs):
            raise InputError(
                "Two jobs would share a folder. Leave out hydra.sweep.subdir, and values that "
                "change nothing in the results."
            )
        return jobs

    # Running.

    def run(self, jobs: list[Job], on_start: Callable[[], None] = lambda: None) -> None:
        """Run the jobs, and note those that fail in `failures`.

        Nothing is written, and `on_start` is not called, before the runs that the folder holds
        have been checked against today's data and code.
        """
        jobs = list({job.name: job for job in jobs}.values())
        invalid = {job.name: error for job in jobs if (error := _error_in(job))}
        valid = [job for job in jobs if job.name not in invalid]
        if not valid:
            raise Refused(invalid[jobs[0].name])
        waves = plan.waves(valid)
        to_check = self._jobs_to_check(jobs)
        launchers.ask_for_gpus(self.settings, [job.config.device for job in valid])
        self._make_manifest(jobs, launchers.share_cores(self.settings, len(waves[0])))
        self._make_launcher(jobs)
        STOP.lead(self.folder)
        with watching(self.folder, valid), launchers.own_workers(self.settings):
            refusals = [error for error in self._run(to_check, only_check=True) if error]
            if refusals:
                raise Refused(refusals[0])
            on_start()
            self._write_manifest()
            self._record_failures(invalid)
            for wave in waves:
                outcomes = zip(wave, self._run(wave), strict=True)
                self._record_failures({job.name: error for job, error in outcomes if error})
        self._refuse_if_fruitless(jobs)

    def _jobs_to_check(self, jobs: list[Job]) -> list[Job]:
        """Return one stored job for each set of the user's data and code that the folder has."""
        distinct = {}
        for job in jobs:
            if summary := earlier_summary(self.folder / job.name, job.described):
                data = summary.config["data"]
                source = str(data.get("source", {}).get("_target_"))
                if summary.code or not source.startswith("bistable.data.datasets."):
                    code = summary.code, summary.probe, summary.status == "failed"
                    distinct[repr((data, summary.fingerprint, summary.data.ids, code))] = job
        return list(distinct.values())

    def _make_manifest(self, jobs: list[Job], workers: int) -> None:
        """Build `self.manifest` for this launch, without writing it yet."""
        experiment = jobs[0].described.choices.get("experiment")
        manifest = self.manifest = new_manifest(self.folder, experiment, self.source)
        manifest.group = self.group or manifest.group
        if not self.source and manifest.jobs.keys() <= {job.name for job in jobs}:
            manifest.commands = [manifest.command]  # this command alone reproduces every job
        if workers > 1:
            manifest.workers, manifest.owner = workers, os.getpid()
            manifest.memory = available_bytes()
        for job in jobs:
            manifest.jobs[job.name] = PlannedJob(**dict(job.described), number=job.number)

    def _write_manifest(self) -> None:
        """Tidy up after earlier launches, and write `sweep.json`."""
        remove_leftovers(self.folder)
        for name in self.manifest.jobs:  # the list of finished jobs may have been deleted
            index_finished(self.folder / name)
        self.manifest.write(self.folder)

    def _make_launcher(self, jobs: list[Job]) -> None:
        # Any other job composes its config itself, so that no task carries those of all jobs.
        self.planned = {
            job.name: job.described
            for job in jobs
            if self.source or has_older_defaults(job.described)
        }
        task = partial(launch, manifest=Launch(**dict(self.manifest)), planned=self.planned)
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.context,
            task_function=launchers.with_main_objects(task, jobs),
            config=self.root,
        )

    def _run(self, jobs: list[Job], only_check: bool = False) -> list[str | None]:
        """Launch the jobs, and return each one's error message, or None if it did not fail."""
        if STOP.requested or not jobs:
            return [None] * len(jobs)
        if self.settings._target_.endswith(".BasicLauncher") and len(jobs) > 1:
            # Given all jobs at once, Hydra's basic launcher would keep every job's configs, and
            # each job would be slower than the last.
            return [outcome for job in jobs for outcome in self._run([job], only_check)]
        overrides = [self._overrides_for_launcher(job, only_check) for job in jobs]
        if "submitit_folder" in self.settings:
            return launchers.run_with_submitit(self.launcher, self.settings, overrides)
        try:
            return [result.return_value for result in self.launcher.launch(overrides, 0)]
        except Exception as error:
            reason = f"{type(error).__name__}: {first_line(error)}"
        launchers.cancel_queued(self.settings)
        if len(jobs) == 1:
            return [None if STOP.requested else f"The launcher lost this job ({reason})."]
        # A worker died, and the launcher gave up. Retry singly, so that only one job fails.
        outcomes = []
        for job in jobs:
            while in_use(self.folder / job.name):
                time.sleep(1)
            outcomes += self._run([job], only_check)
        return outcomes

    def _overrides_for_launcher(self, job: Job, only_check: bool) -> list[str]:
        # A resumed job's own overrides need not fit today's keys, and its config is planned.
        own = self.root.hydra.overrides.task if self.source else job.described.overrides
        return [
            *own,
            f"hydra.sweep.subdir={quoted(job.name)}",
            f"+hydra.sweep.number={job.number}",
            f"+hydra.sweep.only_check={only_check}",
        ]

    def _record_failures(self, failures: dict[str, str]) -> None:
        """Record these jobs' error messages, in `failures` and in `sweep.json`."""
        self.failures |= failures
        for name, failure in failures.items():
            self.manifest.jobs[name].error = failure
        if failures:
            with suppress(InputError):
                self.manifest.write(self.folder)

    def _refuse_if_fruitless(self, jobs: list[Job]) -> None:
        """Raise `Refused` if a launch into an existing sweep has achieved nothing.

        That is so if each job that it added has failed before its first step, or if it added none
        and every job has failed.
        """
        if self.earlier is None:
            return
        added = [job.name for job in jobs if job.name not in self.earlier.jobs]
        attempted = added or [job.name for job in jobs]
        has_failed = all(name in self.failures for name in attempted)
        if has_failed and not any((self.folder / name / CHECKPOINT).exists() for name in added):
            for name in added:
                remove_if_unused(self.folder / name)
            raise Refused(failure_report(self.failures, len(jobs)))


def _number(job: Description) -> int:
    """Return a stored job's `hydra.job.num`, or 0 if it has none."""
    return job.number if isinstance(job, PlannedJob) else 0


def _custom_subdir(job: Description) -> str | None:
    """Return the folder that the user's own hydra.sweep.subdir gives a job just composed."""
    hydra: Any = HydraConfig.get()
    if dict(hydra.sweep.items_ex(resolve=False))["subdir"] == "${hydra.job.num}":
        return None
    # The name may refer to the job's keys, and to those under `hydra`.
    return str(OmegaConf.create(job.config | {"hydra": hydra}).hydra.sweep.subdir)


def _error_in(job: Job) -> str | None:
    """Return the error message of a job whose config is invalid, or else None."""
    try:
        _ = job.config
    except InputError as error:
        return str(error)
    return None
