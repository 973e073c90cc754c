"""From a list of arguments to a run or a sweep."""

from argparse import Namespace
from pathlib import Path

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from bistable.cli.command import misplaced, sweeping_into
from bistable.cli.conclusion import conclude, remove_if_unused
from bistable.cli.followers import follow, launched_team
from bistable.cli.launch import importable, launch
from bistable.cli.loader import Loader, parsed
from bistable.cli.other_sweepers import search
from bistable.cli.progress import warn, watching
from bistable.cli.sweeper import GridSweeper
from bistable.cli.tuning import tune
from bistable.core.errors import InputError
from bistable.runs.files import SUMMARY, exclusive
from bistable.runs.summary import Manifest
from bistable.training.seats import launched_seat

# Hydra's flags that print something, and start nothing.
QUESTIONS = ("help", "hydra_help", "cfg", "info", "shell_completion")


class Start:
    """Takes what Hydra's parser has made of the arguments."""

    def __init__(self, args: Namespace) -> None:
        importable(str(Path.cwd()))
        version.setbase("1.3")
        self.args, args.config_name = args, args.config_name or "config"
        self.app = Hydra("bistable", Loader(args))
        self.root = self.app.compose_config(
            args.config_name, args.overrides, RunMode.MULTIRUN, with_log_configuration=True
        )

    def __call__(self) -> None:
        is_sweep = self.args.multirun or self.root.hydra.mode == RunMode.MULTIRUN
        if seat := launched_seat(self.root.get("trainer") or {}, str(self.root.get("device"))):
            team = launched_team(seat)
            if seat.rank:
                return follow(team)
            if is_sweep and self.root.hydra.runtime.choices["hydra/launcher"] != "basic":
                raise InputError(
                    f"The {seat.size} processes of this launch take one job at a time together. "
                    "Add hydra/launcher=basic, or start the sweep as one process."
                )
        if mistake := misplaced(self.root.hydra, is_sweep):
            raise InputError(mistake)
        if self.root.get("tune") and (not is_sweep or "_target_" in self.root.hydra.sweeper):
            cure = "Leave out hydra/sweeper" if is_sweep else "Add -m, and values for its keys"
            raise InputError(f"tune chooses among the jobs of a grid. {cure}.")
        if not is_sweep:
            return self._run()
        folder = Path(self.root.hydra.sweep.dir)
        try:
            with exclusive(folder, warn):
                return self._sweep(folder)
        finally:
            remove_if_unused(folder)

    def _run(self) -> None:
        if (launcher := self.root.hydra.runtime.choices["hydra/launcher"]) != "basic":
            warn(f"hydra/launcher={launcher} has no effect without -m: this job runs here. Add -m.")
        job = self.app.run(self.args.config_name, _single_job, self.args.overrides)
        folder, failure = job.return_value
        remove_if_unused(folder)
        conclude(folder, [""], {"": failure} if failure else {})

    def _sweep(self, folder: Path) -> None:
        if (folder / SUMMARY).exists():
            raise InputError(f"{folder} holds a single run. Choose another folder.")
        root, name = self.root, self.args.config_name
        root.hydra.mode = RunMode.MULTIRUN
        root.hydra.overrides.hydra.append("hydra.mode=MULTIRUN")
        sweeping_into(root, folder)
        context = HydraContext(self.app.config_loader, Callbacks(root))
        context.callbacks.on_multirun_start(config=root, config_name=name)
        arguments = [line for line in self.args.overrides if not parsed(line).is_hydra_override()]
        if root.get("tune"):
            tune(root, context, folder, arguments)
        elif (manifest := Manifest.read(folder)) and manifest.tuning:
            keys = ",".join(manifest.tuning.keys)
            raise InputError(
                f"{folder} holds a tuned sweep. Add 'tune=[{keys}]', or choose another folder."
            )
        elif "_target_" in root.hydra.sweeper:
            search(root, context, folder, arguments)
        else:
            GridSweeper(root, context, folder).sweep(arguments)
        context.callbacks.on_multirun_end(config=root, config_name=name)


def _single_job(composed: DictConfig) -> tuple[Path, str | None]:
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir if hydra.job.chdir else hydra.run.dir)
    with watching(folder):
        return folder, launch(composed)
