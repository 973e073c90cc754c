"""This process's rank and world size, from the trainer's settings or from torchrun or srun.

The command line imports this module at start-up, so it imports nothing heavy.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bistable.core.errors import InputError

# A job may start one process for each core, and this many even on a machine with fewer cores.
ALWAYS_ALLOWED = 8


@dataclass(frozen=True)
class Ranks:
    """The position of this process among the processes of one job.

    Attributes:
        rank: The global rank.
        world_size: The world size.
        local_rank: The local rank, on this machine.
        local_world_size: The number of processes on this machine.
        starts_workers: Whether this process starts the other local ones itself, and shares the
            cores with them.
    """

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1
    starts_workers: bool = False


def requested_counts(trainer: Mapping[str, Any], device: str) -> tuple[int | None, int | None]:
    """Return the processes for each machine and the machines that the trainer's settings ask for.

    None leaves that number to the launcher.
    """
    devices, nodes = trainer.get("devices"), trainer.get("num_nodes")
    if devices in ("auto", -1):
        import torch

        devices = max(torch.cuda.device_count(), 1) if device.startswith("cuda") else None
    for key, count in {"devices": devices, "num_nodes": nodes}.items():
        if count is not None and (type(count) is not int or count < 1):
            raise InputError(
                f"trainer.{key}={trainer[key]} is not a positive whole number. Give a count; "
                "`device` and CUDA_VISIBLE_DEVICES choose among GPUs."
            )
    return devices, nodes


def launched_ranks(trainer: Mapping[str, Any] = {}, device: str = "cpu") -> Ranks | None:
    """Return the ranks that a launcher has given this process, or None if it has given none.

    The launcher is torchrun or srun, or the user, who sets NODE_RANK on each of several machines.
    """
    env = os.environ
    devices, nodes = requested_counts(trainer, device)
    if "TORCHELASTIC_RUN_ID" in env:
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
        rank, size, local_rank, local_size = (int(env[name]) for name in names)
    elif "SLURM_STEP_NUM_TASKS" in env and "SLURM_PTY_PORT" not in env:  # no interactive shell
        names = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_NUM_NODES"
        rank, size, local_rank, machines = (int(env[name]) for name in names)
        local_size = -(-size // machines)  # rounded up
    else:
        rank, size, local_rank, local_size = 0, 1, 0, 1
    if size == 1:
        _require_cores(devices or 1)
    if size > 1 and (devices, nodes or 1) != (1, 1):
        return Ranks(rank, size, local_rank, local_size)
    if nodes and nodes > 1 and {"NODE_RANK", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        local_size = devices or 1
        rank = int(env["NODE_RANK"]) * local_size
        return Ranks(rank, nodes * local_size, 0, local_size, starts_workers=True)
    return None


def _require_cores(processes: int) -> None:
    """Raise InputError if this machine has too few cores to start so many processes."""
    cores = os.cpu_count() or 1
    if processes > max(cores, ALWAYS_ALLOWED):
        raise InputError(
            f"trainer.devices={processes} would start {processes} processes on a machine with "
            f"{cores} cores. Set it to at most {max(cores, ALWAYS_ALLOWED)}."
        )


def ranks_for(trainer: Mapping[str, Any], device: str) -> Ranks:
    """Return this process's ranks, and raise InputError if the trainer's settings contradict them.

    Without a launcher, this process has rank 0 and starts the others itself.
    """
    devices, nodes = requested_counts(trainer, device)
    if (ranks := launched_ranks(trainer, device)) is None:
        if nodes and nodes > 1:
            raise InputError(
                f"trainer.num_nodes={nodes} needs a process on each machine. Launch by srun or "
                "torchrun, or on each machine with MASTER_ADDR, MASTER_PORT and NODE_RANK set."
            )
        return Ranks(world_size=devices or 1, local_world_size=devices or 1, starts_workers=True)
    machines = -(-ranks.world_size // ranks.local_world_size)
    if devices not in (None, ranks.local_world_size) or nodes not in (None, machines):
        raise InputError(
            f"The launcher has started {ranks.local_world_size} process(es) on each of {machines} "
            "machine(s). Leave out trainer.devices and trainer.num_nodes, or set them to these "
            "numbers."
        )
    return ranks
