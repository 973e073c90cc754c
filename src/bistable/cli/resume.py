"""`--resume`: continuing a run or a sweep from the configs that its folder stores."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext

from bistable.cli.command import FOLDER_KEYS, folder_key, quoted
from bistable.cli.config import stored_settings
from bistable.cli.config.idle_keys import refuse_idle_keys
from bistable.cli.config.overrides import (
    Overrides,
    as_dict,
    as_list,
    changes_results,
    is_hydras,
    replaced,
)
from bistable.cli.config.schema import compose_job
from bistable.cli.config.usage import option
from bistable.cli.job.launch import add_to_sys_path
from bistable.cli.progress import warn
from bistable.cli.start import Start
from bistable.cli.stored_launch import StoredLaunch, require_trust, untrusted_in
from bistable.cli.sweep import plan, tuning
from bistable.cli.sweep.grid import GridSweeper
from bistable.cli.sweep.manifest import ResumedSweep
from bistable.cli.sweep.search import search
from bistable.core.errors import InputError
from bistable.runs.files import CANDIDATES
from bistable.runs.identity import key_of
from bistable.runs.summary import Description, Manifest


class Resume:
    """Continues the run or the sweep that `bistable --resume DIR [KEY=VALUE ...]` names.

    The constructor takes the parsed arguments and checks the folder. Calling the object runs it.

    Attributes:
        added: The job overrides given with `--resume`. They change all jobs, or add further ones.
        check: Raises `InputError` for a job that names code which may not be run.
        folder: The output folder. It is DIR, unless the overrides name another one.
    """

    def __init__(self, args: Namespace) -> None:
        add_to_sys_path(str(Path.cwd()))
        self.stored = StoredLaunch(Path(args.resume).expanduser())
        if not args.trust_code:
            require_trust(self.stored.untrusted(), self.stored.folder)
        self.is_sweep = self.stored.manifest is not None
        self.added = [each for each in args.overrides if not is_hydras(each)]
        typed = [name for each in self.added for name in each.partition("=")[2].split(",")]
        self.check = partial(_check_trust, self.stored.folder, typed, args.trust_code)
        if any(key_of(each).split(".")[0] in ("tune", "tuning") for each in self.added):
            raise InputError(
                "--resume keeps a sweep's tune and tuning.* as they are. To change them, launch "
                "the sweep into another folder."
            )
        self.start = Start(self._arguments_for_hydra(args))
        hydra = self.start.root.hydra
        self.folder = Path(hydra.sweep.dir if self.is_sweep else hydra.run.dir)

    def _arguments_for_hydra(self, given: Namespace) -> Namespace:
        """Return the arguments from which Hydra sets up the launcher and the output folder.

        The jobs' own overrides are left out, since their configs are stored. Only a search needs
        them, to propose new trials.
        """
        stored, args = self.stored, copy(given)
        for flag in ("config_dir", "config_path", "config_name"):
            setattr(args, flag, getattr(given, flag) or getattr(stored.arguments, flag))
        experiments = [each for each in stored.arguments.overrides if key_of(each) == "experiment"]
        if args.config_dir and not Path(args.config_dir).is_dir() and not given.config_dir:
            if self.added or stored.is_search:
                raise InputError(
                    f"{stored.folder} was begun with --config-dir {args.config_dir}, which is gone "
                    "and is needed to change or add jobs. Give --config-dir with its new place."
                )
            if self.is_sweep:
                warn(
                    f"--config-dir {args.config_dir} is gone, and with it any launcher that it "
                    "chose. hydra/launcher= chooses one."
                )
            args.config_dir = args.config_name = None
        has_own_configs = args.config_dir or args.config_path
        experiments = [
            each
            for each in experiments
            if self.is_sweep and (has_own_configs or option("experiment", each.partition("=")[2]))
        ]
        new = as_dict(filter(is_hydras, given.overrides))
        # If another launcher or sweeper is chosen, the stored keys of the old one no longer apply.
        dropped = tuple(f"{key.replace('/', '.')}." for key in new if key.startswith("hydra/"))
        kept = [each for each in stored.hydra_overrides if not key_of(each).startswith(dropped)]
        if not any(each.startswith(FOLDER_KEYS) for each in given.overrides):
            kept.append(folder_key(self.is_sweep) + quoted(str(stored.folder)))
        job_overrides = self._search_overrides() if stored.is_search else experiments
        args.overrides = [*job_overrides, *as_list(replaced(as_dict(kept), new))]
        args.multirun = self.is_sweep
        return args

    def _search_overrides(self) -> list[str]:
        """Return the job overrides of a search's stored command, updated with the added ones."""
        own = [each for each in self.stored.arguments.overrides if not is_hydras(each)]
        own = [each for each in own if key_of(each) != "accept_edits"]
        return as_list(replaced(as_dict(own), as_dict(self.added)))

    def __call__(self) -> None:
        if not self.stored.is_search:
            refuse_idle_keys(self.added, self._added_jobs())
        if not self.is_sweep:
            return self._continue_run()
        stored = [*self.stored.jobs.values(), *self.stored.candidates.values()]
        settings = self._with_added(stored[0], only_incidental=True).config if stored else {}
        if self.start.run_if_worker(settings, is_sweep=True):
            return None
        with self.start.sweeping(self.folder) as context:
            there = Manifest.read(self.folder)
            if there and there.command != self.stored.command:
                raise InputError(f"{self.folder} holds another sweep. Choose a new folder.")
            return self._continue_sweep(context)

    def _added_jobs(self) -> Iterator[Description]:
        """Yield each stored job with each combination of the added values."""
        stored = [*self.stored.jobs.values(), *self.stored.candidates.values()]
        for job in self._extended([as_dict(each.overrides) for each in stored], self.added):
            yield self._resumed(stored_settings.nearest(stored, as_list(job)), job)

    def _compose(self, overrides: list[str]) -> Description:
        return compose_job(self.start.app.config_loader, self.start.root, overrides)

    def _resumed(self, stored: Description, overrides: Overrides) -> Description:
        return stored_settings.resumed(stored, as_list(overrides), self._compose)

    def _with_added(self, stored: Description, only_incidental: bool = False) -> Description:
        """Return a stored job with the added overrides applied.

        With `only_incidental`, apply only those that cannot change results, such as `threads`.
        """
        added = [each for each in self.added if not (only_incidental and changes_results(each))]
        [job] = self._extended([as_dict(stored.overrides)], added, keep_stored=False)
        return self._resumed(stored, job)

    def _continue_run(self) -> None:
        job = self._with_added(self.stored.jobs[""])
        self.check(job)
        if not self.start.run_if_worker(job.config, is_sweep=False):
            further = shlex.join(filter(changes_results, self.added))
            self.start.run(job, f"{self.stored.command} {further}".strip())

    def _continue_sweep(self, context: HydraContext) -> None:
        """Continue a search, a plain grid or a tuned sweep, whichever the folder holds."""
        stored, root = self.stored, self.start.root
        assert stored.manifest is not None
        commands = list(stored.manifest.commands)
        if any(map(changes_results, self.added)):
            commands.append(shlex.join(["bistable", "--resume", "DIR", *self.added]))
        source = ResumedSweep(
            stored.jobs, stored.command, list(dict.fromkeys(commands)), self.check
        )
        if stored.is_search:
            return search(root, context, self.folder, self._search_overrides(), source)
        sweeper = GridSweeper(root, context, self.folder, source=source)
        if stored.manifest.tuning is None:
            jobs = [as_dict(job.overrides) for job in stored.jobs.values()]
            return sweeper.sweep(self._extended(jobs, self.added))
        arguments = [each for each in stored.arguments.overrides if not is_hydras(each)]
        candidates = list(stored.candidates.values())
        grid, rule = tuning.stored_grid(candidates, sweeper.grid(arguments), stored.jobs.values())
        trials = GridSweeper(
            root,
            context,
            self.folder / CANDIDATES,
            source=replace(source, jobs=stored.candidates),
        )
        keys = stored.manifest.tuning.keys
        return tuning.tune(sweeper, trials, self._extended(grid, self.added), keys, rule)

    def _extended(
        self, jobs: list[Overrides], added: list[str], keep_stored: bool = True
    ) -> list[Overrides]:
        """Return these jobs, and a copy of each for every combination of the `added` values.

        A value that changes no result, such as `pool=seed`, goes to the jobs themselves too.
        """
        parser = OverridesParser.create(config_loader=self.start.app.config_loader)
        axes = plan.parse(parser, added)
        for key, values in axes.items():
            if len(values) > 1 and not (keep_stored and changes_results(key)):
                why = "changes no result" if self.is_sweep else "is for a single run"
                raise InputError(f"{key} {why}, and so cannot have several values. Give it one.")
        incidental = {key: values[0] for key, values in axes.items() if not changes_results(key)}
        kept = [replaced(job, incidental) for job in jobs] if keep_stored else []
        combinations = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        copies = [replaced(job, values) for job in jobs for values in combinations]
        extended = plan.distinct([*kept, *copies])
        if not any(key.split(".")[0] == "solver" for key in axes):
            return extended
        keys = (key for job in extended for key in job)
        return plan.without_other_solvers_keys(extended, keys, self._compose)


def _check_trust(folder: Path, typed: list[str], trust_code: bool, job: Description) -> None:
    """Check a job once it is composed, since the stored overrides can name code too."""
    if not trust_code:
        require_trust(untrusted_in(job, folder, typed), folder)
