"""The function that Hydra calls for each job.

This module imports nothing heavy, so that an invalid config is refused quickly.
"""

import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, open_dict, read_write

from bistable.cli.command import HOW_TO_CHOOSE_A_FOLDER, reproducing_command
from bistable.cli.config.idle_keys import refuse_idle_keys
from bistable.cli.config.schema import checked, describe
from bistable.cli.config.stored_settings import (
    require_no_stored_code,
    warn_of_kept_settings,
    with_stored_config,
)
from bistable.cli.job.place import Place
from bistable.cli.progress import warn
from bistable.core.errors import Unwritable
from bistable.core.signals import STOP, Interrupted, die_with
from bistable.distributed.ranks import ranks_for
from bistable.distributed.workers import (
    import_job_module,
    launched_process_group,
    process_group_for_job,
    run_worker,
    stop_workers,
)
from bistable.runs.failure import TemporaryFailure, explain_failure
from bistable.runs.files import exclusive
from bistable.runs.identity import SHOWN, earlier_summary
from bistable.runs.leftovers import remove_leftovers
from bistable.runs.summary import Description, Launch, Manifest, Summary
from bistable.runs.unchanged import inputs_hash


def launch(
    composed: DictConfig,
    manifest: Launch | None = None,
    planned: Mapping[str, Description] = {},
    command: str | None = None,
    name: str | None = None,
) -> str | None:
    """Run one job, and return its error message, or None if it did not fail.

    The error is returned and not raised, since one failed job must not end a sweep.

    Args:
        composed: The config that Hydra has composed for the job.
        manifest: What the job needs to know of its sweep, so that it need not read `sweep.json`.
        planned: Stored configs that replace `composed`, by job name. A single run is the job "".
        command: The command that began a single run, if that is not the present one.
        name: The job's folder within its sweep, if that is not the one that Hydra has chosen.
    """
    # The dry run's profiler would log a warning for each freed tensor that predates it.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    hydra = HydraConfig.get()
    folder = Path(hydra.runtime.output_dir)
    sweep = None
    if hydra.mode == RunMode.MULTIRUN:
        sweep = sweep_folder(hydra)
        name = name or str(hydra.sweep.subdir)
        folder = sweep / name
    STOP.listen(sweep)
    add_to_sys_path(hydra.runtime.cwd)
    described = planned.get(name or "")
    debug = (described.config if described else composed).get("debug") is True
    try:
        manifest = manifest or (Manifest.read(sweep) if sweep else None)
        if manifest and manifest.owner not in (None, os.getpid()):
            die_with(manifest.owner or 0)
        if (number := getattr(hydra.sweep, "number", None)) is not None:
            # Launchers count from 0 in each wave.
            with read_write(hydra), open_dict(hydra):  # type: ignore[arg-type]
                hydra.job.num = hydra.job.id = number
        STOP.check()
        if described is None:
            described = describe(composed, hydra) if sweep else _single_run(composed, folder)
        place = Place(
            folder,
            name or " ".join(described.overrides) or "default",
            Path(hydra.runtime.cwd),
            manifest,
            manifest.command if manifest else command or reproducing_command(),
        )
        _run(described, place, only_check=getattr(hydra.sweep, "only_check", False))
    except Interrupted:
        return None
    except Exception as error:
        if debug:
            error.__suppress_context__ = False
            if sweep is None:
                raise
            traceback.print_exception(error)
        if isinstance(error, Unwritable):
            return TemporaryFailure(f"{error} {HOW_TO_CHOOSE_A_FOLDER}")
        return explain_failure(error, folder)
    finally:
        if sweep is None:
            stop_workers()
    return None


def sweep_folder(hydra: Any) -> Path:
    """Return the folder of the sweep that the running job belongs to."""
    depth = len(Path(str(hydra.sweep.subdir)).parts)
    return Path(hydra.runtime.output_dir).parents[depth - 1]


def _single_run(composed: DictConfig, folder: Path) -> Description:
    """Return the job that the command asks for, with the folder's stored config if it has one."""
    today = describe(composed, HydraConfig.get())
    stored = Summary.read(folder)
    if stored is None or not stored.command:
        checked(today.config)
        refuse_idle_keys(today.overrides, [today])
        return today
    job = with_stored_config(today, stored)
    require_no_stored_code(job, today, folder)
    warn_of_kept_settings([(job, today)])
    return job


def _run(described: Description, place: Place, only_check: bool) -> None:
    """Check the config, lock the job's folder, set up its process group if any, and run it."""
    config = checked(described.config)
    ranks = ranks_for(config.trainer, config.device)
    if ranks.rank:  # a Slurm task other than rank 0 only works on the jobs that rank 0 sends
        run_worker(launched_process_group(ranks))
        return
    if not ranks.starts_workers:
        launched_process_group(ranks)  # the other ranks wait for rank 0, even with nothing to train
    # A sweep has already given any warning about locks, when it locked its own folder.
    on_warning = (lambda _: None) if place.sweep else warn
    with exclusive(place.folder, on_warning):
        earlier = earlier_summary(place.folder, described)
        trains = not only_check and not (earlier and earlier.ended)
        if earlier and not trains and _keep_if_unchanged(earlier, described, place, only_check):
            return
        environment = HydraConfig.get().job.env_set
        with process_group_for_job(ranks, environment) if trains else nullcontext() as group:
            import_job_module().run_job(config, described, earlier, place, group, only_check)


def _keep_if_unchanged(
    earlier: Summary, described: Description, place: Place, only_check: bool
) -> bool:
    """Keep a stored run without building anything, if it is whole and none of its inputs changed.

    Return whether that is so.
    """
    from bistable.runs.repair import missing_results, restore_metrics

    is_unchanged = (
        earlier.inputs_hash is not None
        and all(earlier.config[key] == described.config[key] for key in SHOWN)
        and earlier.inputs_hash == inputs_hash(described.config, place.home)
        and not missing_results(place.folder, earlier)
    )
    if is_unchanged and not only_check:
        restore_metrics(place.folder, earlier, warn)
        remove_leftovers(place.folder)
    return is_unchanged


def add_to_sys_path(folder: str) -> None:
    """Add `folder` to `sys.path`, so that a `_target_` or a figure can name a file there."""
    if folder not in sys.path:
        sys.path.append(folder)
