"""Coordinating the processes that train one job together, and detecting that one has died."""

import atexit
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from subprocess import Popen
from typing import Any

import torch
from torch import distributed

from bistable.core.errors import InputError, ProcessLost, first_line, is_process_lost
from bistable.core.imports import import_lightning
from bistable.core.signals import STOP, Interrupted, is_interruption
from bistable.distributed.ranks import Ranks
from bistable.distributed.sharding import Sharding

# The seconds for which the processes wait for each other at the launch.
RENDEZVOUS_SECONDS = 600
# The seconds without a heartbeat after which a process counts as dead.
SILENCE_SECONDS = 30
# The seconds that the others then have to exit by themselves. On a GPU they would wait for ever.
GRACE_SECONDS = 20
BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl"}
# What the leader posts instead of a device type when there are no more jobs.
END = "end"


class ProcessGroup:
    """The processes of one launch, which train its jobs together, each job in a new process group.

    Rank 0 is the leader, and is the only one to write files.

    Args:
        ranks: The ranks of this process.
        purpose: What the launch is for, such as its command. All processes must be given the same.
        rendezvous_file: The file through which the processes meet. Without it, they connect to
            MASTER_ADDR.
        children: The processes that this one has started, in the order of their ranks.
    """

    def __init__(
        self,
        ranks: Ranks,
        purpose: str = "",
        rendezvous_file: str = "",
        children: Sequence[Popen[Any]] = (),
    ) -> None:
        self.ranks = ranks
        self.children = children
        self.leads = ranks.rank == 0
        self.sharding = Sharding(ranks.rank, ranks.world_size)
        self._rendezvous_file = rendezvous_file
        self._parent = os.getppid()
        # On one machine, the loopback interface is enough.
        if ranks.world_size == ranks.local_world_size:
            for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(name, socket.if_nameindex()[0][1])
        self.store = (
            distributed.FileStore(rendezvous_file) if rendezvous_file else _store_at_address(ranks)
        )
        # The leader watches all workers, and each worker watches the leader.
        self._watched_ranks = range(1, ranks.world_size) if self.leads else range(1)
        self._jobs = 0
        self._busy = False
        self._closed = threading.Event()
        # For each watched rank, the seconds since its last heartbeat.
        self._silent_seconds: Counter[int] = Counter()
        self._purpose = purpose
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        atexit.register(self.close)

    def gpu(self, first: int) -> torch.device:
        """Return this process's GPU, which is number `first` plus its local rank.

        Slurm may make only one GPU visible to each process, which is then the one returned.
        `job` makes sure that no two processes have the same.
        """
        seen = torch.cuda.device_count()
        if seen == 1 and not self.ranks.starts_workers and "SLURM_PROCID" in os.environ:
            return torch.device("cuda", 0)
        if first + self.ranks.local_world_size > seen:
            raise InputError(
                f"{self.ranks.local_world_size} processes need a GPU each, from cuda:{first} on, "
                f"and this machine shows {seen}. Lower trainer.devices."
            )
        return torch.device("cuda", first + self.ranks.local_rank)

    @staticmethod
    def _only_gpu() -> str:
        """Return the unique id of this process's GPU if it sees only one, and otherwise ""."""
        return (
            str(torch.cuda.get_device_properties(0).uuid) if torch.cuda.device_count() == 1 else ""
        )

    def next_job(self) -> torch.device | None:
        """Wait for the leader's next job, and return its device type, or None if there is none."""
        key = f"{self._jobs + 1}/device"
        self._wait(lambda: self.store.check([key]) or STOP.signal is not None)
        kind = self._read(key)
        return None if kind in (END, None) else torch.device(str(kind))

    @contextmanager
    def job(self, device: torch.device, purpose: str = "") -> Iterator[None]:
        """Run one job within a new process group.

        An error in any process ends the job in all of them, and the leader reports that error.
        """
        self._jobs += 1
        ranks = self.ranks
        kind = device.type
        store = distributed.PrefixStore(str(self._jobs), self.store)
        reason = ""  # why this process leaves the job, if it fails
        try:
            if self.leads:
                store.set("device", kind)
            if kind == "cuda":
                store.set(f"gpu/{ranks.rank}", self._only_gpu())
            store.set(f"ready/{ranks.rank}", self._purpose + purpose)
            self._wait(lambda: all(store.check([f"ready/{r}"]) for r in range(ranks.world_size)))
            if any(
                store.get(f"ready/{r}") != store.get("ready/0") for r in range(ranks.world_size)
            ):
                raise InputError(
                    f"The {ranks.world_size} processes of this launch would train one job, and "
                    "were given different ones. Give all the same, or trainer.devices=1 to keep "
                    "them apart."
                )
            if kind == "cuda":
                _require_own_gpus([store.get(f"gpu/{r}") for r in range(ranks.world_size)])
            self._busy = True
            if kind == "cuda" and device.index is not None:
                torch.cuda.set_device(device)
            hook = sys.excepthook  # which init_process_group replaces
            timeout = timedelta(days=1)  # since `_watch` decides which process is lost
            distributed.init_process_group(
                BACKENDS[kind], None, timeout, ranks.world_size, ranks.rank, store
            )
            sys.excepthook = hook
            yield
        except BaseException as error:
            if is_process_lost(error):
                time.sleep(0.5)  # so that the failed process can publish its reason
                raise ProcessLost(self._why_stuck(self._jobs) or _gone("A process")) from None
            if not is_interruption(error):
                if isinstance(error, InputError):
                    reason = str(error)
                else:
                    reason = f"{type(error).__name__}: {first_line(error)}"
            raise
        finally:
            with suppress(RuntimeError):
                store.set(f"left/{ranks.rank}", reason)
            if distributed.is_initialized():
                distributed.destroy_process_group()
            self._busy = False

    def close(self) -> None:
        """Tell the other processes that this one is leaving.

        The leader may host the store, so it waits up to five seconds for the workers to leave
        first.
        """
        if self._closed.is_set():
            return
        self._closed.set()
        self._watcher.join()
        atexit.unregister(self.close)
        with suppress(RuntimeError):
            if self.leads:
                self.store.set(f"{self._jobs + 1}/device", END)
            self.store.set(f"gone/{self.ranks.rank}", "")
            keys = []
            if self.leads and not self._rendezvous_file:
                keys = [f"gone/{rank}" for rank in self._watched_ranks]
            deadline = time.monotonic() + 5
            while keys and not self.store.check(keys) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _read(self, key: str) -> str | None:
        """Return the store's value for `key`, or None if it has none yet. This does not block."""
        return self.store.get(key).decode() if self.store.check([key]) else None

    def _wait(self, done: Callable[[], bool]) -> None:
        """Wait for `done()`. Raise ProcessLost or Interrupted if a process ends before that."""
        try:
            while not done():
                if (trouble := self._why_stuck(None)) and not done():
                    raise Interrupted if STOP.requested else ProcessLost(trouble)
                time.sleep(0.02)
        except distributed.DistError:
            raise ProcessLost(_gone("Process 0")) from None

    def _why_stuck(self, job: int | None) -> str | None:
        """Return why the `job` cannot go on, or None if it can.

        If `job` is None, only a process that has died or exited counts.
        """
        exit_codes = {
            self.ranks.rank + 1 + i: child.poll() for i, child in enumerate(self.children)
        }
        try:
            left = {rank: self._read(f"{job}/left/{rank}") for rank in self._watched_ranks}
            for rank, reason in left.items():
                if reason:
                    return f"Process {rank} of this job has failed: {reason}"
            for rank, reason in left.items():
                if reason is not None:  # it has left the job without an error
                    continue
                orphaned = self._rendezvous_file and not self.leads and os.getppid() != self._parent
                dead = (
                    orphaned
                    or exit_codes.get(rank) is not None
                    or self._silent_seconds[rank] > SILENCE_SECONDS
                )
                if dead or self.store.check([f"gone/{rank}"]):
                    return _gone(f"Process {rank}")
        except distributed.DistError:
            return _gone("Process 0")
        return None

    def _watch(self) -> None:
        """Send a heartbeat each second, and end this process if a lost one leaves it stuck.

        This counts its own rounds, and not the time, which also passes while a job is suspended.
        """
        beats: dict[int, int] = {}
        stuck = 0
        while not self._closed.wait(1):
            with suppress(RuntimeError):
                self.store.add(f"beat/{self.ranks.rank}", 1)
                for rank in self._watched_ranks:
                    before = beats.get(rank)
                    beats[rank] = self.store.add(f"beat/{rank}", 0)
                    if beats[rank] > 0 and beats[rank] == before:
                        self._silent_seconds[rank] += 1
                    else:
                        self._silent_seconds[rank] = 0
            trouble = self._why_stuck(self._jobs) if self._busy else None
            stuck = stuck + 1 if trouble else 0
            if stuck == GRACE_SECONDS // 2:
                for child in self.children:
                    child.kill()
            if stuck > GRACE_SECONDS:
                print(f"Error: {trouble}", file=sys.stderr, flush=True)
                os._exit(1)


def broadcast(value: Any) -> Any:
    """Broadcast rank 0's `value` to all processes of the job, and return it."""
    held = [value]
    distributed.broadcast_object_list(held, device=torch.device("cpu"))
    return held[0]


def _require_own_gpus(ids: list[bytes]) -> None:
    """Raise InputError if several processes have the same GPU, given the `_only_gpu` of each."""
    for gpu, processes in Counter(ids).items():
        if gpu and processes > 1:
            raise InputError(
                f"{processes} processes need a GPU each, and all see only the same one. Ask Slurm "
                "for as many GPUs as tasks, as by --gpus-per-task=1, or start fewer processes."
            )


def _gone(who: str) -> str:
    """Return the message that says that the process `who` has died."""
    return (
        f"{who} of this job was killed, perhaps for lack of memory, or no longer answers. The run "
        "continues from its last checkpoint, on any number of processes."
    )


def _store_at_address(ranks: Ranks) -> distributed.Store:
    """Connect to the store at MASTER_ADDR and MASTER_PORT, or at Slurm's first machine."""
    import_lightning()
    from lightning_fabric.plugins.environments import SLURMEnvironment

    env = os.environ
    first = SLURMEnvironment.resolve_root_node_address(env.get("SLURM_STEP_NODELIST", ""))
    step = 101 * int(env.get("SLURM_JOB_ID", 0)) + int(env.get("SLURM_STEP_ID", 0))
    address = env.get("MASTER_ADDR", first)
    port = env.get("MASTER_PORT", 15000 + step % 10000)
    try:
        url = f"tcp://{address}:{port}"
        timeout = timedelta(seconds=RENDEZVOUS_SECONDS)
        store, *_ = next(distributed.rendezvous(url, ranks.rank, ranks.world_size, timeout=timeout))
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"The {ranks.world_size} processes did not meet at {address}:{port} "
            f"({first_line(error)}). Set MASTER_ADDR to the first machine, and MASTER_PORT to a "
            "free port there."
        ) from None
    return distributed.PrefixStore(f"bistable/{os.getenv('TORCHELASTIC_RESTART_COUNT')}", store)
