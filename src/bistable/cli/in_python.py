"""`bistable.sweep` and `bistable.resume`, which run the command within the caller's process."""

import os
import random
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase

from bistable.cli.command import parser, quoted
from bistable.cli.config.messages import plain_errors
from bistable.cli.resume import Resume
from bistable.cli.start import QUESTIONS, Start
from bistable.core.errors import InputError
from bistable.core.imports import unfreeze
from bistable.core.signals import STOP, Interrupted
from bistable.report.sweep import Sweep


def sweep(overrides: Sequence[str], folder: str | Path) -> Sweep:
    """Run a sweep as `bistable -m` does, and return its results.

    Where the command would end in an error, this raises `InputError`.

    Args:
        overrides: The command's arguments, as in ["solver=tsgd,ud", "K=100"]. A `_target_` may be a
            class or function of the calling notebook or script, as in `__main__.Net`.
        folder: The sweep's output folder. The same call continues a sweep that it holds already.
    """
    with _as_the_command(["-m"], overrides) as args:
        args.overrides.append(f"hydra.sweep.dir={quoted(str(folder))}")
        Start(args)()
    return Sweep(folder)


def resume(folder: str | Path, overrides: Sequence[str] = (), trust_code: bool = False) -> Sweep:
    """Continue the run or the sweep in `folder` from its stored configs, and open the results.

    This is `bistable --resume`. Where the command would end in an error, it raises `InputError`.

    Args:
        folder: The output folder of the run or the sweep.
        overrides: Values to add to a sweep, as in ["K=5000,10000"]. With `hydra.sweep.dir=NEW`,
            or `hydra.run.dir=NEW` for a run, it is repeated there.
        trust_code: Run whatever code the folder's configs name. Otherwise that must be the
            package's, or lie in your own files outside the folder.
    """
    flags = [f"--resume={folder}", "--trust-code"] if trust_code else [f"--resume={folder}"]
    with _as_the_command(flags, overrides) as args:
        resuming = Resume(args)
        resuming()
    return Sweep(resuming.folder)


@contextmanager
def _as_the_command(flags: list[str], overrides: Sequence[str]) -> Iterator[Namespace]:
    """Yield the parsed arguments, and turn the ways in which the command exits into exceptions."""
    if isinstance(overrides, str) or not all(isinstance(each, str) for each in overrides):
        raise InputError('Give the overrides as a list of strings, such as ["T=1,4", "K=100"].')
    with _restoring_global_state(), plain_errors():
        sys.argv = ["bistable", *flags, *overrides]  # for the record in the folder
        try:
            args = parser().parse_intermixed_args()
            if any(vars(args)[flag] for flag in QUESTIONS):
                raise InputError("A flag such as --cfg starts no sweep. Give it to the command.")
            if args.resume is not None and "-m" in flags:
                raise InputError("To continue a folder, call bistable.resume(folder).")
            # The command's logging would silence the caller's loggers for good.
            args.overrides[:0] = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
            yield args
        except (Interrupted, SystemExit) as stop:
            if STOP.signal == signal.SIGTERM:
                sys.exit(128 + signal.SIGTERM)
            if STOP.signal or isinstance(stop, Interrupted):
                raise KeyboardInterrupt(
                    "The same call continues it, and so does bistable.resume(folder)."
                ) from None
            raise InputError("It could not go on, for the reason printed above.") from None


@contextmanager
def _restoring_global_state() -> Iterator[None]:
    """Restore on exit the global state that a launch changes.

    That includes Hydra's singletons, the environment, the random generators and signal handlers.
    """
    with ExitStack() as undo:
        for state in (STOP, HydraConfig(), VersionBase()):
            undo.enter_context(patch.dict(vars(state)))
        undo.enter_context(patch.dict(os.environ))
        undo.enter_context(patch.multiple(sys, argv=[], path=list(sys.path)))
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(unfreeze)
        undo.callback(JobRuntime().set, "name", JobRuntime().get("name"))
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                undo.callback(signal.signal, number, signal.getsignal(number))
        STOP.at_once = lambda _: signal.default_int_handler(signal.SIGINT, None)
        yield
