"""What Hydra calls for each job. It imports nothing heavy before the config has been checked."""

import os
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from bistable.cli.config import checked, describe
from bistable.errors import InputError
from bistable.runs.files import exclusive, read_json, write_text
from bistable.runs.identity import MANIFEST, earlier_summary
from bistable.runs.stopping import STOP, Interrupted, die_with


@dataclass(frozen=True)
class Place:
    """Where a job runs. `sweep` is its sweep's manifest, and empty for a run on its own."""

    folder: Path
    name: str
    sweep: dict[str, Any]


def launch(composed: DictConfig) -> str | None:
    """Run one job. Returns why it failed, if it did: one failure must not end a sweep."""
    hydra = HydraConfig.get()
    folder, sweep = Path(hydra.runtime.output_dir), None
    if hydra.mode == RunMode.MULTIRUN:
        sweep = folder.parents[len(Path(str(hydra.sweep.subdir)).parts) - 1]
    STOP.listen(sweep)
    if hydra.runtime.cwd not in sys.path:  # for a _target_ in the user's own file
        sys.path.append(hydra.runtime.cwd)
    try:
        manifest = read_json(sweep / MANIFEST) if sweep else {}
        if manifest.get("owner") not in (None, os.getpid()):
            die_with(manifest["owner"])
        STOP.check()
        described = describe(composed, hydra)
        config = checked(described["config"])
        name = str(hydra.sweep.subdir) if sweep else " ".join(described["overrides"]) or "default"
        with exclusive(folder):
            earlier = earlier_summary(folder, described["config"])
            from bistable.cli.job import run_job

            run_job(config, described, earlier, Place(folder, name, manifest))
    except Interrupted:
        return None
    except Exception as error:
        return explain_failure(error, folder)
    return None


def explain_failure(error: Exception, folder: Path) -> str:
    """Bad input explains itself. Anything else leaves its traceback in a file."""
    if isinstance(error, InputError):
        return str(error)
    message = f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}"
    with suppress(InputError):
        write_text(folder / "error.log", "".join(traceback.format_exception(error)))
        message += f" (the traceback is in {folder / 'error.log'})"
    return message
