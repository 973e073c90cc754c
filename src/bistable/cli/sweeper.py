"""The grid sweeper. It can be launched again, orders jobs along K, and outlives failed ones."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from bistable.cli import keeping, launchers, plan
from bistable.cli.command import hydra_overrides, quoted
from bistable.cli.conclusion import conclude
from bistable.cli.config import describe, packaged_defaults
from bistable.cli.launch import launch
from bistable.cli.manifest import new_manifest
from bistable.cli.plan import Job
from bistable.cli.progress import warn, watching
from bistable.core.errors import InputError, first_line
from bistable.core.memory import available_bytes
from bistable.runs.files import in_use
from bistable.runs.identity import earlier_summary
from bistable.runs.shorter import list_finished
from bistable.runs.stopping import STOP
from bistable.runs.summary import Description, Launch, Manifest, PlannedJob, Summary


class GridSweeper:
    """Sweeps the grid `params` like Hydra's basic sweeper, once for each of the `cases`.

    `group` replaces the name that its runs would get in W&B.
    """

    def __init__(
        self, root: DictConfig, context: HydraContext, folder: Path, group: str = ""
    ) -> None:
        self.root, self.context, self.folder, self.group = root, context, folder, group
        self.settings = root.hydra.launcher
        self.failures: dict[str, str] = {}

    def sweep(self, arguments: list[str]) -> None:
        jobs = self.plan(self.stored_grid(arguments) or plan.named(self.grid(arguments)))
        self.run(self.prepare(jobs))
        conclude(self.folder, [job.name for job in jobs], self.failures)

    def prepare(self, jobs: list[Job]) -> list[Job]:
        """Refuse what cannot start, and list the jobs in the manifest."""
        invalid = {job.name: error for job in jobs if (error := _error_in(job))}
        if not (valid := [job for job in jobs if job.name not in invalid]):
            raise InputError(invalid[jobs[0].name])
        self.waves = plan.waves(valid)
        for job in jobs:
            earlier_summary(self.folder / job.name, job.described.config)
        launchers.ask_for_gpus(self.settings, [job.config.device for job in valid])
        self._write_manifest(jobs, launchers.share_cores(self.settings, len(self.waves[0])))
        self._fail(invalid)
        return jobs

    def run(self, jobs: list[Job]) -> None:
        valid = [job for job in jobs if job.name not in self.failures]
        kept = {j.name: j.described for j in jobs if j.described.defaults != packaged_defaults()}
        task = partial(launch, manifest=Launch(**dict(self.manifest)), kept=kept)
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.context,
            task_function=launchers.carrying(task, jobs),
            config=self.root,
        )
        STOP.lead(self.folder)
        with watching(self.folder, valid), launchers.own_workers(self.settings):
            for wave in self.waves:
                self._fail({j.name: f for j, f in zip(wave, self._run(wave), strict=True) if f})

    def stored_grid(self, arguments: list[str]) -> dict[str, list[str]]:
        manifest, given = Manifest.read(self.folder), arguments + hydra_overrides(self.root.hydra)
        return keeping.stored_grid(manifest, given) if manifest else {}

    def grid(self, arguments: list[str]) -> list[dict[str, str]]:
        loader, settings = self.context.config_loader, self.root.hydra.sweeper
        parse = partial(plan.parse, OverridesParser.create(config_loader=loader))
        params = parse([f"{key}={values}" for key, values in (settings.params or {}).items()])
        cases = [parse(case.split()) for case in settings.cases or []]
        grid = plan.expand(params, cases, parse(arguments), {*loader.list_groups("")}, warn)
        if any(key.lstrip("+").split(".")[0] in ("tune", "tuning") for key in plan.varying(grid)):
            raise InputError(
                "tune and tuning.* cannot be swept. Several keys are a list, as in "
                "'tune=[inner.lr,outer.lr]'."
            )
        return grid

    def _compose(self, overrides: list[str], name: str = "", number: int = 0) -> Job:
        composed = self.context.config_loader.load_sweep_config(self.root, overrides)
        composed.hydra.job.num = composed.hydra.job.id = number
        HydraConfig.instance().set_config(composed)
        if dict(composed.hydra.sweep.items_ex(resolve=False))["subdir"] != "${hydra.job.num}":
            name = str(composed.hydra.sweep.subdir)  # the user's own naming
        with open_dict(composed):
            del composed["hydra"]
        return Job(name, describe(composed, HydraConfig.get()), number)

    def plan(self, grid: dict[str, list[str]], like: Sequence[Description] = ()) -> list[Job]:
        """The jobs keep the defaults of the folder's earlier jobs, or of those they are `like`."""
        manifest, jobs = Manifest.read(self.folder), []
        earlier = manifest.jobs if manifest else {}
        # A job keeps its number when a second launch adds others, since its config may use it.
        numbers = {frozenset(job.overrides): job.number for job in earlier.values()}
        fresh = count(max((job.number for job in earlier.values()), default=-1) + 1)
        for name, overrides in grid.items():
            number = earlier[name].number if name in earlier else numbers.get(frozenset(overrides))
            jobs.append(self._compose(overrides, name, next(fresh) if number is None else number))
        described, stored = [job.described for job in jobs], [*earlier.values(), *like]
        keeping.keep_settings(described, stored, lambda o: self._compose(o).described)
        plan.reuse_folders(jobs, earlier)
        if len({job.name for job in jobs}) < len(jobs):
            raise InputError(
                "Two jobs would share a folder. Leave out hydra.sweep.subdir, and values that "
                "change nothing in the results."
            )
        return jobs

    def _write_manifest(self, jobs: list[Job], workers: int) -> None:
        self.manifest = new_manifest(self.folder, jobs[0].described.choices.get("experiment"))
        self.manifest.group = self.group or self.manifest.group
        for name in self.manifest.jobs:  # the list of finished jobs may have been deleted
            with suppress(InputError):
                if summary := Summary.read(self.folder / name):
                    list_finished(self.folder / name, summary)
        if workers > 1:
            self.manifest.workers, self.manifest.owner = workers, os.getpid()
            self.manifest.memory = available_bytes()
        for job in jobs:
            self.manifest.jobs[job.name] = PlannedJob(**dict(job.described), number=job.number)
        self.manifest.write(self.folder)

    def _run(self, jobs: list[Job]) -> list[str | None]:
        if STOP.requested:
            return [None] * len(jobs)
        if self.settings._target_.endswith(".BasicLauncher") and len(jobs) > 1:
            # It would hold on to every job's configs, and each job would be slower than the last.
            return [outcome for job in jobs for outcome in self._run([job])]
        overrides = [
            [
                *job.described.overrides,
                f"hydra.sweep.subdir={quoted(job.name)}",
                f"+hydra.sweep.number={job.number}",
            ]
            for job in jobs
        ]
        if "submitit_folder" in self.settings:
            return launchers.run_with_submitit(self.launcher, self.settings, overrides)
        try:
            return [result.return_value for result in self.launcher.launch(overrides, 0)]
        except Exception as error:
            reason = f"{type(error).__name__}: {first_line(error)}"
        launchers.cancel_queued(self.settings)
        if len(jobs) == 1:
            return [None if STOP.requested else f"The launcher lost this job ({reason})."]
        # A worker died, and the launcher gave up. One by one, only the guilty job fails.
        outcomes = []
        for job in jobs:
            while in_use(self.folder / job.name):
                time.sleep(1)
            outcomes += self._run([job])
        return outcomes

    def _fail(self, failures: dict[str, str]) -> None:
        self.failures |= failures
        for name, failure in failures.items():
            self.manifest.jobs[name].error = failure
        if failures:
            with suppress(InputError):
                self.manifest.write(self.folder)


def _error_in(job: Job) -> str | None:
    try:
        _ = job.config
    except InputError as error:
        return str(error)
    return None
