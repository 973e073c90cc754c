"""The dry run: one step with one replica, before a job writes any file.

It shows errors in the job early, and measures how much memory the job will need.
"""

from copy import copy

import torch

from bistable.cli.job.build import ALONE, Builder
from bistable.core.arguments import parameter_names
from bistable.core.errors import InputError
from bistable.core.memory import PeakMemory, available_bytes
from bistable.data.replicas import Replicas
from bistable.data.samples import Population
from bistable.plugins.fastpath.kernels.threads import cached_workspaces
from bistable.runs.summary import Launch

# Inner loops up to this long are measured. The memory of longer ones is extrapolated.
LONGEST = 256
# For each sample that a step draws: its row, label and position, and their copies.
INDEX_BYTES = 48


def dry_run(builder: Builder, sweep: Launch | None) -> int:
    """Return the bytes that one replica needs, or raise `InputError` if not all would fit."""
    config = builder.config
    free = _free(builder.device, sweep)
    if builder.process_group and builder.device.type == "cpu":
        free /= builder.process_group.ranks.local_world_size
    groups = config.repeats * config.stability.orders
    replicas = groups * config.copies
    builder.data(repeats=1, orders=1)  # raises if the data does not allow the job's copies
    one = builder.data(**ALONE)
    data_bytes = sum(s.rows.nbytes + s.targets.nbytes for s in one.sets.values())
    if isinstance(builder.source, Population):
        data_bytes += 2 * one.samples.inputs.nbytes
    T = config.T if "T" in parameter_names(builder.kind) else 1
    drawn = T * (config.inner.batch_size or one.size("train"))
    allowed = (free - 4 * data_bytes * groups) / replicas - INDEX_BYTES * drawn
    if allowed < 0 or (needed := _bytes_per_replica(builder, one, T, allowed, free)) > allowed:
        raise InputError(
            f"{replicas} replicas would not fit in the {free / 1e9:.1f} GB of memory that this "
            "job has. Lower repeats, folds or stability.neighbours, or "
            f"{getattr(builder.kind, 'to_save_memory', 'lower T')}."
        )
    return needed


def _free(device: torch.device, sweep: Launch | None) -> float:
    """Return the bytes of memory that this job may use on `device`.

    Jobs that run side by side each get a share of what there was before any of them began.
    """
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return min(free, total / (sweep.workers if sweep else 1))
    free = available_bytes()
    return min(free, sweep.memory / sweep.workers) if sweep and sweep.memory else free


def _bytes_per_replica(
    builder: Builder, data: Replicas, T: int, allowed: float, free: float
) -> int:
    """Return the peak memory of one replica with `T` inner steps, measured or extrapolated.

    Short inner loops are measured first, so that one that is too long is never tried. Each replica
    of the job may take `allowed` bytes, and the dry run itself may take all that are `free`.
    """
    # An estimator's memory may grow more slowly beyond its segment, or where it truncates.
    bend = max([4, *(v for v in builder.config.hypergradient.values() if type(v) is int)])
    longest = min(T, max(LONGEST, 8 * bend))
    peaks = {0: 0}
    shorter = [4**n for n in range(longest.bit_length()) if 4**n < longest]
    for t in [*shorter, longest]:
        last = max(peaks)
        if t < longest == T and last and peaks[last] * T / last <= allowed:
            continue  # it fits even if all of it grows with T
        if len(peaks) > 2:
            beyond_bend = sorted(peaks)[-2] >= 2 * bend
            if beyond_bend and _extrapolate(peaks, T) > allowed:
                break  # the extrapolation is reliable by now, and the job does not fit
            if not beyond_bend and _extrapolate(peaks, t) > free:
                break  # the next measurement itself would not fit
        try:
            peaks[t] = _measure_peak(builder, data, t if t < T else builder.config.T)
        except Exception:
            if t == longest:
                raise
            continue  # a solver may need a longer loop; any other fault comes again
        if peaks[t] > allowed:
            return peaks[t]
    return _extrapolate(peaks, T)


def _extrapolate(peaks: dict[int, int], T: int) -> int:
    """Return the peak memory at `T`, on the line through the last two measured `peaks`."""
    (s, low), (t, high) = list(peaks.items())[-2:]
    return high + max(high - low, 0) * (T - t) // (t - s)


def _measure_peak(builder: Builder, data: Replicas, T: int) -> int:
    """Return the peak memory of one outer step with `T` inner steps."""
    builder = copy(builder)
    K = builder.config.K
    if K is None and builder.config.budget:  # counting a step's samples would take that step
        K = 1
    builder.config = builder.config.model_copy(update={"T": T, "K": K})
    cached_workspaces.cache_clear()  # so that the workspaces are allocated anew, and counted
    with PeakMemory() as memory:
        solver = builder.solver(data)
        memory.restart()  # checking a model takes the same memory for any number of replicas
        builder.try_step(solver)
    return memory.peak
