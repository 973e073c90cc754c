"""What Hydra calls for each job. It imports nothing heavy before the config has been checked."""

import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, open_dict, read_write

from bistable.cli.config import checked, describe
from bistable.cli.followers import follow, launched_team, team_at
from bistable.cli.keeping import keep_settings
from bistable.cli.progress import warn
from bistable.runs.failure import explain_failure
from bistable.runs.files import exclusive
from bistable.runs.identity import earlier_summary
from bistable.runs.stopping import STOP, Interrupted, die_with
from bistable.runs.summary import Description, Launch, Manifest, Summary
from bistable.training.seats import seat_for


def launch(
    composed: DictConfig, manifest: Launch | None = None, kept: Mapping[str, Description] = {}
) -> str | None:
    """Run one job. Why it failed is returned, not raised, since that must not end a sweep.

    Our sweeper gives the `manifest`, so that no job reads the list of all the others, and by
    their names the jobs for which it has `kept` earlier settings.
    """
    # The rehearsal's profiler remarks on every older tensor that is freed.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    hydra = HydraConfig.get()
    folder, sweep, name = Path(hydra.runtime.output_dir), None, None
    if hydra.mode == RunMode.MULTIRUN:
        name = str(hydra.sweep.subdir)
        sweep = folder.parents[len(Path(name).parts) - 1]
    STOP.listen(sweep)
    importable(hydra.runtime.cwd)
    try:
        manifest = manifest or (Manifest.read(sweep) if sweep else None)
        if manifest and manifest.owner not in (None, os.getpid()):
            die_with(manifest.owner or 0)
        if (number := getattr(hydra.sweep, "number", None)) is not None:
            # Launchers count from 0 in each wave.
            with read_write(hydra), open_dict(hydra):  # type: ignore[arg-type]
                hydra.job.num = hydra.job.id = number
        STOP.check()
        described = kept.get(name or "") or describe(composed, hydra)
        if name not in kept and (stored := Summary.read(folder)):
            keep_settings([described], [stored], lambda _: described)
        config = checked(described.config)
        if (seat := seat_for(config.trainer, config.device)).rank:  # a further task of Slurm's
            follow(launched_team(seat))
            return None
        if not seat.starts:
            launched_team(seat)  # the others wait for it, even if there is nothing to train
        name = name or " ".join(described.overrides) or "default"
        with exclusive(folder, (lambda _: None) if sweep else warn):  # a sweep has said it
            earlier = earlier_summary(folder, described.config)
            with nullcontext() if earlier and earlier.ended else team_at(seat) as team:
                from bistable.cli.job import Place, run_job

                place = Place(folder, name, Path(hydra.runtime.cwd), manifest)
                run_job(config, described, earlier, place, team)
    except Interrupted:
        return None
    except Exception as error:
        if composed.get("debug") is True:
            error.__suppress_context__ = False
            if sweep is None:
                raise
            traceback.print_exception(error)
        return explain_failure(error, folder)
    return None


def importable(folder: str) -> None:
    """For a `_target_` or a figure in the user's own file."""
    if folder not in sys.path:
        sys.path.append(folder)
