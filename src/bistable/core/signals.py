"""Stopping a run between two steps, where its state is consistent and can be saved."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

from bistable.core.errors import is_process_lost

STOP_FILE = ".stop"


class Interrupted(Exception):
    """Raised at a safe point after a stop was asked for."""


def is_interruption(error: BaseException) -> bool:
    """Return whether `error` means that the run was stopped or lost a process, and did not fail."""
    return isinstance(error, Interrupted | KeyboardInterrupt | SystemExit) or is_process_lost(error)


class Stop:
    """Turns Ctrl-C and SIGTERM into a flag. A second Ctrl-C exits at once.

    A sweep passes the request on to its jobs, wherever they run, through a file in its folder.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self.file: Path | None = None
        #: What a second Ctrl-C calls, with the exit code.
        self.at_once: Callable[[int], None] = os._exit
        self._since, self._leads = 0.0, False

    def lead(self, sweep: Path) -> None:
        """Listen as the sweep's main process, which passes its signals on to all jobs."""
        self._leads = True
        self.listen(sweep)

    def listen(self, sweep: Path | None = None) -> None:
        """Install the signal handlers, and also watch for the stop file of `sweep` if given."""
        self.file = sweep and sweep / STOP_FILE
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._handle)
            # submitit ignores Slurm's SIGTERM on purpose, and queues the job again.
            if os.environ.get("SUBMITIT_EXECUTOR") != "slurm":
                signal.signal(signal.SIGTERM, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._since = number, time.monotonic()
            if self._leads and self.file is not None:
                with suppress(OSError):
                    self.file.touch()
        elif number == signal.SIGINT and time.monotonic() > self._since + 1:
            self.at_once(128 + number)

    @property
    def requested(self) -> bool:
        return self.signal is not None or (self.file is not None and self.file.exists())

    def check(self) -> None:
        """Raise Interrupted if a stop has been requested."""
        if self.requested:
            raise Interrupted


# Signal handlers belong to the whole process, so there is a single instance.
STOP = Stop()


def die_with(parent: int) -> None:
    """End this worker when `parent` is killed, or it would go on holding its job's folder."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix" and not any(t.name == "die_with" for t in threading.enumerate()):
        threading.Thread(target=watch, name="die_with", daemon=True).start()
