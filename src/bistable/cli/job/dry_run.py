"""The dry run: one step with one or two replicas, before a job writes any file.

It shows errors in the job early, and measures how much memory the job will need.
"""

import gc
import math
from collections.abc import Callable
from copy import copy
from functools import cache, partial

import torch

from bistable.cli.config.targets import make
from bistable.cli.job.build import ALONE, Builder
from bistable.core.arguments import parameter_names
from bistable.core.errors import InputError
from bistable.core.memory import PeakGpuMemory, PeakMemory, available_bytes, available_gpu_bytes
from bistable.data.replicas import Replicas
from bistable.data.samples import Population
from bistable.hypergradients.base import Hypergradient
from bistable.runs.summary import Launch

# Memory is measured for an inner loop of SHORT steps, and then for one of at most LONG steps.
SHORT, LONG = 2, 64
# For each sample that a step draws: its row, label and position, and their copies.
INDEX_BYTES = 48


def dry_run(builder: Builder, sweep: Launch | None) -> int:
    """Return the bytes that one replica needs, or raise `InputError` if not all would fit."""
    config = builder.config
    groups = config.repeats * config.stability.orders
    replicas = groups * config.copies
    builder.data(repeats=1, orders=1)  # raises if the data does not allow the job's copies
    T = config.T if "T" in parameter_names(builder.kind) else 1

    def measure(count: int, scale: int) -> tuple[float, float, float]:
        """Return the peak with `count` replicas, the bytes that steps may take, and all free ones.

        It ends early, with a lower bound, once `scale` times the peak is known to be too much.
        """
        data = builder.data(**ALONE | {"orders": count})
        free = _free(builder.device, sweep)  # now that the data are on the device
        if builder.process_group and builder.device.type == "cpu":
            free /= builder.process_group.ranks.local_world_size
        data_bytes = sum(s.rows.nbytes + s.targets.nbytes for s in data.sets.values())
        if isinstance(builder.source, Population):
            data_bytes += 2 * data.samples.inputs.nbytes
        batch_size = config.inner.batch_size or data.size("train")
        room = free - 4 * data_bytes * groups - INDEX_BYTES * T * batch_size * replicas
        if room < 0:
            return math.inf, room, free
        peak_at = cache(partial(_measure_peak, builder, data))
        in_graph = _steps_in_graph(builder, batch_size)
        try:
            return _estimate_peak(peak_at, T, in_graph, room / scale, free), room, free
        except torch.OutOfMemoryError:
            return math.inf, room, free

    one, room, free = measure(1, scale=replicas)
    needed, each = replicas * one, one
    # The replicas share a part of that, such as a pretrained base or the workspace of CUDA's
    # libraries. On the CPU, only a close call is worth the time that it takes to find out how much.
    if replicas > 1 and one <= room and (needed > room / 2 or builder.device.type == "cuda"):
        gc.collect()
        one, room, free = measure(1, scale=2)  # a base that is loaded only once is in use by now
        needed = math.inf
        if 2 * one <= room:
            each = max(measure(2, scale=1)[0] - one, 0)
            needed = one + (replicas - 1) * each
    if needed > room:
        raise InputError(
            f"{replicas} replicas would not fit in the {free / 1e9:.1f} GB of memory that this "
            "job has. Lower repeats, folds or stability.neighbours, or "
            f"{getattr(builder.kind, 'to_save_memory', 'lower T')}."
        )
    return int(each)


def _free(device: torch.device, sweep: Launch | None) -> float:
    """Return the bytes of memory that this job may use on `device`.

    Jobs that run side by side each get an equal part of what there was before any of them began.
    """
    if device.type == "cuda":
        share = torch.cuda.mem_get_info(device)[1] / (sweep.workers if sweep else 1)
        return min(available_gpu_bytes(device), share - torch.cuda.memory_allocated(device))
    free = available_bytes()
    return min(free, sweep.memory / sweep.workers) if sweep and sweep.memory else free


def _steps_in_graph(builder: Builder, batch_size: int) -> int | None:
    """Return the most inner steps whose graphs the job's estimator holds, if it limits them."""
    if "hypergradient" not in parameter_names(builder.kind):
        return None
    estimator = make(builder.config.hypergradient, "hypergradient")
    return estimator.steps_in_graph(batch_size) if isinstance(estimator, Hypergradient) else None


def _estimate_peak(
    peak_at: Callable[[int], int], T: int, in_graph: int | None, allowed: float, free: float
) -> int:
    """Return the peak memory of one replica with T inner steps, from two points and a line.

    The second point is T itself wherever that is quick and sure to fit.

    Args:
        peak_at: Measures the peak memory for a number of inner steps.
        T: The job's number of inner steps.
        in_graph: The length of the estimator's segments, or where it truncates. Memory grows more
            slowly from there on, so both points lie beyond.
        allowed: The bytes that a replica may take. Once the job is known to need more, a lower
            bound that exceeds this is returned.
        free: The bytes that a measurement may take.
    """
    short, least_gap = min(T, SHORT), 1
    if in_graph and SHORT <= in_graph < T:
        # Do not try so many graphs before it is known that they fit.
        if (needed := _estimate_peak(peak_at, in_graph, None, allowed, free)) > allowed:
            return needed
        short, least_gap = min(T, 2 * in_graph), in_graph

    longest = min(T, max(LONG, 2 * short))
    try:
        low = peak_at(short)
    except Exception:
        if short == longest:
            raise
        # A solver may need a longer inner loop. Any other error is raised again here.
        return peak_at(longest) * T // longest
    if short == T or low > allowed:
        return low

    sure_to_fit = int(short * free / max(low, 1))  # even if all of the memory grows with T
    long = min(longest, max(sure_to_fit, short + least_gap))
    high = peak_at(long)
    return high + max(high - low, 0) * (T - long) // (long - short)


def _measure_peak(builder: Builder, data: Replicas, T: int) -> int:
    """Return the peak memory of one outer step with `T` inner steps."""
    builder = copy(builder)
    if "T" not in parameter_names(builder.kind):
        T = builder.config.T
    K = builder.config.K
    if K is None and builder.config.budget:  # what it buys is counted in a trial of its own
        K = 1
    builder.config = builder.config.model_copy(update={"T": T, "K": K})
    device = builder.device
    memory = PeakGpuMemory(device) if device.type == "cuda" else PeakMemory()
    with memory:
        solver = builder.solver(data)
        memory.restart()  # checking a model takes the same memory for any number of replicas
        builder.try_step(solver)
    return memory.peak
