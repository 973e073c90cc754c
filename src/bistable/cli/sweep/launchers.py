"""What a sweep must know about each of Hydra's launchers."""

import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from glob import escape, glob
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig

from bistable.cli.progress import warn
from bistable.core.signals import STOP

CURES = {
    "OUT_OF_MEMORY": "Raise hydra.launcher.mem_gb, and resume the sweep.",
    "TIMEOUT": "Raise hydra.launcher.timeout_min or max_num_timeout, and resume the sweep.",
    "CANCELLED": "It was cancelled. `bistable --resume` continues it.",
}


def with_main_objects(task: Callable[..., Any], configs: object) -> Callable[..., Any]:
    """Wrap `task` so that it is pickled with the objects of `__main__` that `configs` name.

    A launcher's worker cannot import a notebook, so such classes and functions must be sent to it.
    """
    main = vars(sys.modules["__main__"])
    names = main.keys() & re.findall(r"__main__\.(\w+)", str(configs))
    return partial(_unpacking, {name: main[name] for name in names}, task)


def _unpacking(named: dict[str, Any], task: Callable[..., Any], given: Any) -> Any:
    """Define the `named` objects in this process's `__main__`, and then call `task`."""
    vars(sys.modules["__main__"]).update(named)
    return task(given)


def share_cores(settings: DictConfig, widest: int) -> int:
    """Return the number of joblib workers, or 1 for another launcher.

    A negative `n_jobs` is limited to `widest`, the most jobs that can run at once. joblib divides
    the cores among its workers, so an idle worker would waste some.
    """
    if "n_jobs" not in settings:
        return 1
    if settings.n_jobs < 0:
        from joblib import effective_n_jobs

        settings.n_jobs = min(effective_n_jobs(settings.n_jobs), widest)
    return int(settings.n_jobs)


@contextmanager
def own_workers(settings: DictConfig) -> Iterator[None]:
    """Prepare the launcher's workers for one sweep, and shut them down afterwards.

    joblib's workers must end with the sweep, or the next sweep would run their outdated code. A
    worker that is still starting would answer Ctrl-C with a traceback, so the workers inherit a
    mask that blocks it, and learn of it from the sweep's folder. This process still receives the
    signal, in the thread of the progress bars.

    For Slurm, the state of the tasks is read with `squeue`.
    """
    with ExitStack() as undo:
        if str(settings.get("_target_")).endswith(".SlurmLauncher"):
            from submitit import SlurmJob

            from bistable.cli.sweep.slurm import Queue

            undo.enter_context(patch.object(SlurmJob, "watcher", Queue()))
        if settings.get("n_jobs", 1) != 1:
            from joblib.externals import loky

            undo.callback(lambda: loky.get_reusable_executor(reuse=True).shutdown())
            if hasattr(signal, "pthread_sigmask"):
                resource_tracker.ensure_running()  # starting one of these would lift the mask
                loky.backend.resource_tracker.ensure_running()
                before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def ask_for_gpus(settings: DictConfig, devices: list[Any]) -> None:
    """Make Ray reserve a GPU for each job if any needs one, since it otherwise hides them."""
    on_gpu = any(str(device).startswith("cuda") for device in devices)
    if on_gpu and "ray" in settings and settings.ray.remote.get("num_gpus") is None:
        settings.ray.remote.num_gpus = 1
        warn("Each job waits for a GPU from Ray. hydra.launcher.ray.remote.num_gpus changes that.")


def run_with_submitit(
    launcher: Launcher, settings: DictConfig, jobs: list[list[str]]
) -> list[str | None]:
    """Launch the jobs through submitit, and return each one's error message or None.

    Hydra's launcher gives up at the first lost task, while others may still be queued. Those are
    then found from the files that submitit has written about them, and awaited.
    """
    from submitit import LocalJob, SlurmJob

    logs = settings.submitit_folder
    local = settings._target_.endswith(".LocalLauncher")

    def submitted() -> set[str]:
        paths = glob(f"{escape(logs).replace('%j', '*')}/*_submitted.pkl")  # noqa: PTH207
        return {Path(path).name.removesuffix("_submitted.pkl") for path in paths}

    before = submitted()
    try:
        return [result.return_value for result in launcher.launch(jobs, 0)]
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".")
    outcomes = {}
    for name in submitted() - before:
        task: Any = LocalJob(logs, name) if local else SlurmJob(logs, name)
        if local:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(int(name)).wait()
        task.wait()
        outcomes[tuple(task.submission().args[0])] = _outcome(task)
    refusal = (
        f"The job could not be submitted ({reason}). Check hydra.launcher.partition and the "
        "launcher's other keys."
    )
    return [outcomes.get(tuple(overrides), refusal) for overrides in jobs]


def _outcome(task: Any) -> str | None:
    """Return the error message of a submitit task that has ended, or None if it did not fail."""
    # A result may take a while to show on a shared file system, and `result` waits for it.
    if task.paths.result_pickle.exists() or task.state == "COMPLETED":
        with suppress(Exception):
            failure: str | None = task.result().return_value
            return failure
    if STOP.requested:
        return None
    state = task.state
    return (
        f"The launcher lost this job: task {task.job_id} is in the state {state}. "
        f"{CURES.get(state, '`bistable --resume` continues it.')} Its log is {task.paths.stderr}"
    )


def cancel_queued(settings: DictConfig) -> None:
    """Cancel the tasks that Ray would still start after its launcher has given up.

    joblib cancels its own.
    """
    if "ray" in settings and (ray := sys.modules.get("ray")):
        ray.shutdown()
