"""Starting a run or a sweep from the parsed command line."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from bistable.cli.command import misplaced, sweeping_into
from bistable.cli.conclusion import conclude, remove_if_unused
from bistable.cli.config.loader import Loader
from bistable.cli.config.overrides import is_hydras
from bistable.cli.job.launch import add_to_sys_path, launch
from bistable.cli.progress import warn, watching
from bistable.cli.sweep import tuning
from bistable.cli.sweep.grid import GridSweeper
from bistable.cli.sweep.manifest import refuse_forgotten_keys
from bistable.cli.sweep.search import search
from bistable.core.errors import InputError
from bistable.distributed.ranks import launched_ranks
from bistable.distributed.workers import launched_process_group, run_worker, stop_workers
from bistable.runs.files import CANDIDATES, SUMMARY, exclusive
from bistable.runs.identity import resume_command
from bistable.runs.summary import Description, Manifest

# Hydra's flags that print something, and start nothing.
QUESTIONS = ("help", "hydra_help", "cfg", "info", "shell_completion")


class Start:
    """Composes the config from the parsed arguments. Calling the object runs the job or sweep.

    Attributes:
        app: The Hydra application.
        root: The composed config, with its `hydra` section. A sweep's jobs each compose their own.
    """

    def __init__(self, args: Namespace) -> None:
        add_to_sys_path(str(Path.cwd()))
        version.setbase("1.3")
        args.config_name = args.config_name or "config"
        self.args = args
        self.app = Hydra("bistable", Loader(args))
        self.root = self.app.compose_config(
            args.config_name, args.overrides, RunMode.MULTIRUN, with_log_configuration=True
        )
        is_sweep = args.multirun or self.root.hydra.mode == RunMode.MULTIRUN
        if mistake := misplaced(self.root.hydra, is_sweep):
            raise InputError(mistake)
        self.is_sweep = is_sweep

    def __call__(self) -> None:
        if self.run_if_worker(self.root, self.is_sweep):
            return None
        if self.root.get("tune") and (not self.is_sweep or "_target_" in self.root.hydra.sweeper):
            cure = "Leave out hydra/sweeper" if self.is_sweep else "Add -m, and values for its keys"
            raise InputError(f"tune chooses among the jobs of a grid. {cure}.")
        if not self.is_sweep:
            return self.run()
        folder = Path(self.root.hydra.sweep.dir)
        with self.sweeping(folder) as context:
            return self._sweep(folder, context)

    def run_if_worker(self, config: Mapping[str, Any], is_sweep: bool) -> bool:
        """Under torchrun or srun, make every rank but 0 work on the jobs that rank 0 sends.

        Return True if this process was such a worker, in which case its work is now done.
        """
        ranks = launched_ranks(config.get("trainer") or {}, str(config.get("device")))
        if ranks is None:
            return False
        process_group = launched_process_group(ranks)
        if ranks.rank:
            run_worker(process_group)
        elif is_sweep and self.root.hydra.runtime.choices["hydra/launcher"] != "basic":
            raise InputError(
                f"The {ranks.world_size} processes of this launch take one job at a time together. "
                "Add hydra/launcher=basic, or start the sweep as one process."
            )
        return ranks.rank > 0

    def run(self, job: Description | None = None, command: str | None = None) -> None:
        """Run a single job: the one that the arguments ask for, or the stored `job`.

        `command` is the command that began the stored job.
        """
        if (launcher := self.root.hydra.runtime.choices["hydra/launcher"]) != "basic":
            warn(f"hydra/launcher={launcher} has no effect without -m: this job runs here. Add -m.")
        task = partial(_single_job, {"": job} if job else {}, command)
        folder, failure = self.app.run(
            self.args.config_name, task, self.args.overrides
        ).return_value
        remove_if_unused(folder)
        conclude(folder, [""], {"": failure} if failure else {})

    @contextmanager
    def sweeping(self, folder: Path) -> Iterator[HydraContext]:
        """Lock a sweep's folder, and tell Hydra's callbacks when the sweep begins and ends."""
        root, name = self.root, self.args.config_name
        try:
            with exclusive(folder, warn):
                if (folder / SUMMARY).exists():
                    raise InputError(
                        f"{folder} holds a single run. Continue it with "
                        f"`{resume_command(folder)}`, or choose another folder."
                    )
                root.hydra.mode = RunMode.MULTIRUN
                root.hydra.overrides.hydra.append("hydra.mode=MULTIRUN")
                sweeping_into(root, folder)
                context = HydraContext(self.app.config_loader, Callbacks(root))
                context.callbacks.on_multirun_start(config=root, config_name=name)
                yield context
                context.callbacks.on_multirun_end(config=root, config_name=name)
        finally:
            stop_workers()
            remove_if_unused(folder)

    def _sweep(self, folder: Path, context: HydraContext) -> None:
        """Check that the launch fits the folder, and run a search, a grid or a tuned sweep."""
        root = self.root
        earlier = Manifest.read(folder)
        arguments = [each for each in self.args.overrides if not is_hydras(each)]
        refuse_forgotten_keys(folder, self.args)
        was_tuned = bool(earlier and earlier.tuning)
        if earlier and (was_tuned or earlier.jobs) and was_tuned != bool(root.get("tune")):
            raise InputError(
                f"{folder} holds a {'tuned sweep' if was_tuned else 'sweep without tune'}. "
                f"Continue it with `{resume_command(folder)}`, or choose another folder."
            )
        if "_target_" in root.hydra.sweeper:
            return search(root, context, folder, arguments)
        sweeper = GridSweeper(root, context, folder)
        grid = sweeper.grid(arguments)
        if not root.get("tune"):
            return sweeper.sweep(grid, arguments)
        keys = tuning.tuned_keys(root, grid)
        rule = tuning.CandidateRule.of(root)
        sweeper.refuse_idle_keys(arguments, grid)
        trials = GridSweeper(root, context, folder / CANDIDATES)
        return tuning.tune(sweeper, trials, grid, keys, rule)


def _single_job(
    planned: dict[str, Description], command: str | None, composed: DictConfig
) -> tuple[Path, str | None]:
    """Run a single job with a progress bar, and return its folder and any error message."""
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir if hydra.job.chdir else hydra.run.dir)
    with watching(folder):
        return folder, launch(composed, planned=planned, command=command)
