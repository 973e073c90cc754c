"""The processes that train one job together, and how they learn that one of them is gone."""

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
from lightning_fabric.plugins.environments import SLURMEnvironment
from torch import distributed

from bistable.core.errors import InputError, Lost, first_line, is_lost
from bistable.core.sharing import Share
from bistable.runs.stopping import STOP, Interrupted, is_interruption
from bistable.training.seats import Seat

# In seconds: how long processes wait for each other at the launch, how long one may be silent,
# and how long the others then have to end by themselves. On a GPU they would wait for ever.
MEETING, SILENCE, GRACE = 600, 30, 20
BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl"}
END = "end"


class Team:
    """The first process leads, and alone writes. Each job gets a process group of its own.

    The processes meet in the file `meeting`, or else at MASTER_ADDR. Each must be given the same
    `purpose`. `children` are those that this one has started, in the order of their ranks.
    """

    def __init__(
        self, seat: Seat, purpose: str = "", meeting: str = "", children: Sequence[Popen[Any]] = ()
    ) -> None:
        self.seat, self.children, self.leads = seat, children, seat.rank == 0
        self.share, self._in_file, self._parent = Share(seat.rank, seat.size), meeting, os.getppid()
        if seat.size == seat.nearby:  # nothing need be reached from outside
            for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(name, socket.if_nameindex()[0][1])
        self.store = distributed.FileStore(meeting) if meeting else _store_at_address(seat)
        self._others = range(1, seat.size) if self.leads else range(1)
        self._jobs, self._busy, self._closed = 0, False, threading.Event()
        self._silent: Counter[int] = Counter()
        self._purpose = purpose
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        atexit.register(self.close)

    def gpu(self, first: int) -> torch.device:
        """This process's, counted from the `first`. Slurm may show it no other."""
        seen = torch.cuda.device_count()
        if seen == 1 and not self.seat.starts and "SLURM_PROCID" in os.environ:
            return torch.device("cuda", 0)
        if first + self.seat.nearby > seen:
            raise InputError(
                f"{self.seat.nearby} processes need a GPU each, from cuda:{first} on, and this "
                f"machine shows {seen}. Lower trainer.devices."
            )
        return torch.device("cuda", first + self.seat.local)

    def next_job(self) -> torch.device | None:
        """The kind of device of the leader's next job, or None if this process is to end."""
        key = f"{self._jobs + 1}/device"
        self._wait(lambda: self.store.check([key]) or STOP.signal is not None)
        kind = self._read(key)
        return None if kind in (END, None) else torch.device(str(kind))

    @contextmanager
    def job(self, device: torch.device, purpose: str = "") -> Iterator[None]:
        """An error in any process ends it in all, and the leader raises that error."""
        self._jobs, seat, kind = self._jobs + 1, self.seat, device.type
        store, reason = distributed.PrefixStore(str(self._jobs), self.store), ""
        try:
            if self.leads:
                store.set("device", kind)
            store.set(f"ready/{seat.rank}", self._purpose + purpose)
            self._wait(lambda: all(store.check([f"ready/{r}"]) for r in range(seat.size)))
            if any(store.get(f"ready/{r}") != store.get("ready/0") for r in range(seat.size)):
                raise InputError(
                    f"The {seat.size} processes of this launch would train one job, and were given "
                    "different ones. Give all the same, or trainer.devices=1 to keep them apart."
                )
            self._busy = True
            if kind == "cuda" and device.index is not None:
                torch.cuda.set_device(device)
            hook, patience = sys.excepthook, timedelta(days=1)  # `_watch` decides who is lost
            distributed.init_process_group(
                BACKENDS[kind], None, patience, seat.size, seat.rank, store
            )
            sys.excepthook = hook
            yield
        except BaseException as error:
            if is_lost(error):
                time.sleep(0.5)  # for the cause to show
                raise Lost(self._trouble(self._jobs) or _gone("A process")) from None
            if not is_interruption(error):
                own = isinstance(error, InputError)
                reason = str(error) if own else f"{type(error).__name__}: {first_line(error)}"
            raise
        finally:
            with suppress(RuntimeError):
                store.set(f"left/{seat.rank}", reason)
            if distributed.is_initialized():
                distributed.destroy_process_group()
            self._busy = False

    def close(self) -> None:
        """The leader may hold the store, so it goes last."""
        if self._closed.is_set():
            return
        self._closed.set()
        self._watcher.join()
        atexit.unregister(self.close)
        with suppress(RuntimeError):
            if self.leads:
                self.store.set(f"{self._jobs + 1}/device", END)
            self.store.set(f"gone/{self.seat.rank}", "")
            keys = [f"gone/{rank}" for rank in self._others if self.leads and not self._in_file]
            deadline = time.monotonic() + 5
            while keys and not self.store.check(keys) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _read(self, key: str) -> str | None:
        return self.store.get(key).decode() if self.store.check([key]) else None

    def _wait(self, done: Callable[[], bool]) -> None:
        try:
            while not done():
                if (trouble := self._trouble(None)) and not done():
                    raise Interrupted if STOP.requested else Lost(trouble)
                time.sleep(0.02)
        except distributed.DistError:
            raise Lost(_gone("Process 0")) from None

    def _trouble(self, job: int | None) -> str | None:
        """Why this job, or without one the team, cannot go on."""
        codes = {self.seat.rank + 1 + i: child.poll() for i, child in enumerate(self.children)}
        try:
            left = {rank: self._read(f"{job}/left/{rank}") for rank in self._others}
            for rank in filter(left.get, left):
                return f"Process {rank} of this job has failed: {left[rank]}"
            for rank in (rank for rank in left if left[rank] is None):
                orphaned = self._in_file and not self.leads and os.getppid() != self._parent
                dead = orphaned or codes.get(rank) is not None or self._silent[rank] > SILENCE
                if dead or self.store.check([f"gone/{rank}"]):
                    return _gone(f"Process {rank}")
        except distributed.DistError:
            return _gone("Process 0")
        return None

    def _watch(self) -> None:
        """It counts its own rounds, and not the time, which also passes for a suspended job."""
        beats, stuck = dict[int, int](), 0
        while not self._closed.wait(1):
            with suppress(RuntimeError):
                self.store.add(f"beat/{self.seat.rank}", 1)
                for rank in self._others:
                    before, beats[rank] = beats.get(rank), self.store.add(f"beat/{rank}", 0)
                    self._silent[rank] = (self._silent[rank] + 1) * (0 < beats[rank] == before)
            trouble = self._trouble(self._jobs) if self._busy else None
            stuck = stuck + 1 if trouble else 0
            for child in self.children if stuck == GRACE // 2 else ():
                child.kill()
            if stuck > GRACE:
                print(f"Error: {trouble}", file=sys.stderr, flush=True)
                os._exit(1)


def from_leader(value: Any) -> Any:
    """Within a job, all processes get the leader's value."""
    held = [value]
    distributed.broadcast_object_list(held, device=torch.device("cpu"))
    return held[0]


def _gone(who: str) -> str:
    return (
        f"{who} of this job was killed, perhaps for lack of memory, or no longer answers. The run "
        "continues from its last checkpoint, on any number of processes."
    )


def _store_at_address(seat: Seat) -> distributed.Store:
    env = os.environ
    first = SLURMEnvironment.resolve_root_node_address(env.get("SLURM_STEP_NODELIST", ""))
    step = 101 * int(env.get("SLURM_JOB_ID", 0)) + int(env.get("SLURM_STEP_ID", 0))
    address, port = env.get("MASTER_ADDR", first), env.get("MASTER_PORT", 15000 + step % 10000)
    try:
        url, patience = f"tcp://{address}:{port}", timedelta(seconds=MEETING)
        store, *_ = next(distributed.rendezvous(url, seat.rank, seat.size, timeout=patience))
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"The {seat.size} processes did not meet at {address}:{port} ({first_line(error)}). "
            "Set MASTER_ADDR to the first machine, and MASTER_PORT to a free port there."
        ) from None
    return distributed.PrefixStore(f"bistable/{os.getenv('TORCHELASTIC_RESTART_COUNT')}", store)
