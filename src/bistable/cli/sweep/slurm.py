"""Reading the state of Slurm tasks with `squeue`, since submitit's `sacct` needs a database."""

import os
import subprocess
import time

from submitit.slurm.slurm import SlurmInfoWatcher

from bistable.cli.progress import warn
from bistable.core.signals import STOP

# Slurm forgets a task some minutes after its end.
FORGOTTEN = "ENDED"
ENDS = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"),
    *("NODE_FAIL", "BOOT_FAIL", "DEADLINE", "REVOKED", FORGOTTEN),
}


class Queue(SlurmInfoWatcher):
    """Watches Slurm tasks for submitit, asking `squeue` at most every ten seconds.

    If the sweep has been asked to stop, it also cancels the tasks that are still waiting.
    """

    def __init__(self) -> None:
        super().__init__(delay_s=10)
        self._warned = False

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode) in ENDS

    def update(self) -> None:
        self._last_status_check = time.time()
        if not (watched := self._registered - self._finished):
            return
        if STOP.requested:
            arrays = {task.partition("_")[0] for task in watched}
            subprocess.run(["scancel", "--state=PENDING", *arrays], capture_output=True)
        # List all the user's tasks, since asking by id fails for a task that Slurm has forgotten.
        command = ["squeue", f"--user={os.getuid()}", "--all", "--array", "--states=all"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        asked = subprocess.run(
            [*command, "--noheader", "--format=%i %T"], capture_output=True, text=True, env=env
        )
        if asked.returncode:
            if not self._warned:
                warn(f"Slurm does not answer ({asked.stderr.strip()}). The sweep waits for it.")
            self._warned = True
            return
        states = dict(line.split() for line in asked.stdout.splitlines())
        self._info_dict |= {task: {"State": states.get(task, FORGOTTEN)} for task in watched}
        self._finished |= {task for task in watched if self.is_done(task, "cache")}
