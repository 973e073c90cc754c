"""One step with one replica, which shows a job's faults and its memory before it writes a file."""

from copy import copy

import torch

from bistable.cli.build import ALONE, Builder
from bistable.core.arguments import accepted
from bistable.core.errors import InputError
from bistable.core.memory import PeakMemory, available_bytes
from bistable.data.replicas import Replicas
from bistable.data.samples import Population
from bistable.kernels.threads import kept_rooms
from bistable.runs.summary import Launch

# Inner loops up to this long are measured. The memory of longer ones is extrapolated.
LONGEST = 256
# For each sample that a step draws: its row, label and position, and their copies.
INDEX_BYTES = 48


def rehearse(builder: Builder, sweep: Launch | None) -> int:
    """Returns the bytes of one replica, and refuses a job whose replicas would not fit."""
    config, free = builder.config, _free(builder.device, sweep)
    if builder.team and builder.device.type == "cpu":
        free /= builder.team.seat.nearby
    groups = config.repeats * config.stability.orders
    replicas = groups * config.copies
    builder.data(repeats=1, orders=1)
    one = builder.data(**ALONE)
    dealt = sum(s.rows.nbytes + s.targets.nbytes for s in one.sets.values())
    dealt += 2 * one.samples.inputs.nbytes * isinstance(builder.source, Population)
    T = config.T if "T" in accepted(builder.kind) else 1
    drawn = T * (config.inner.batch_size or one.size("train"))
    allowed = (free - 4 * dealt * groups) / replicas - INDEX_BYTES * drawn
    if allowed < 0 or (needed := _needed(builder, one, T, allowed, free)) > allowed:
        raise InputError(
            f"{replicas} replicas would not fit in the {free / 1e9:.1f} GB of memory that this "
            "job has. Lower repeats, folds or stability.neighbours, or "
            f"{getattr(builder.kind, 'to_save_memory', 'lower T')}."
        )
    return needed


def _free(device: torch.device, sweep: Launch | None) -> float:
    """Jobs that run side by side each get a share of what there was before any of them began."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return min(free, total / (sweep.workers if sweep else 1))
    free = available_bytes()
    return min(free, sweep.memory / sweep.workers) if sweep and sweep.memory else free


def _needed(builder: Builder, data: Replicas, T: int, allowed: float, free: float) -> int:
    """Short inner loops come first, so that one that is too long is never tried.

    Each replica of the job may take `allowed` bytes, and the rehearsal itself all that are `free`.
    """
    # An estimator's memory may grow more slowly beyond its segment, or where it truncates.
    bend = max([4, *(v for v in builder.config.hypergradient.values() if type(v) is int)])
    longest = min(T, max(LONGEST, 8 * bend))
    peaks = {0: 0}
    for t in [*(4**n for n in range(longest.bit_length()) if 4**n < longest), longest]:
        last = max(peaks)
        if t < longest == T and last and peaks[last] * T / last <= allowed:
            continue  # it fits even if all of it grows with T
        if len(peaks) > 2:
            beyond_bend = sorted(peaks)[-2] >= 2 * bend
            if _line(peaks, T) > allowed if beyond_bend else _line(peaks, t) > free:
                break
        try:
            peaks[t] = _peak(builder, data, t if t < T else builder.config.T)
        except Exception:
            if t == longest:
                raise
            continue  # a solver may need a longer loop; any other fault comes again
        if peaks[t] > allowed:
            return peaks[t]
    return _line(peaks, T)


def _line(peaks: dict[int, int], T: int) -> int:
    """The peak at T, on the line through the last two that were measured."""
    (s, low), (t, high) = list(peaks.items())[-2:]
    return high + max(high - low, 0) * (T - t) // (t - s)


def _peak(builder: Builder, data: Replicas, T: int) -> int:
    builder, K = copy(builder), builder.config.K
    if K is None and builder.config.budget:  # counting a step's samples would take that step
        K = 1
    builder.config = builder.config.model_copy(update={"T": T, "K": K})
    kept_rooms.cache_clear()  # so that the kernels make their room where it is counted
    with PeakMemory() as memory:
        solver = builder.solver(data)
        memory.restart()  # checking a model takes the same memory for any number of replicas
        builder.try_step(solver)
    return memory.peak
