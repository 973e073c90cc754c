"""Running a model on each process's part of a batch, with the results of a single process."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from bistable.core.errors import InputError
from bistable.core.params import Params, detached, trainable
from bistable.core.randomness import globally_seeded
from bistable.distributed.batch_statistics import (
    PooledStatistics,
    RecordInputs,
    ReplayStatistics,
    SampleShape,
    Source,
    UnsplittableNormalization,
    sample_shapes,
    statistics_from,
)
from bistable.distributed.random_draws import (
    RandomCall,
    RecordRandomCalls,
    SliceRandomCalls,
    UnsplittableRandomness,
    with_batch_axes,
)
from bistable.distributed.sharding import Sharding, copy_to_ranks, sum_over_ranks

if TYPE_CHECKING:
    from bistable.data.batch import Batch
    from bistable.models.runners.looped import Held, Looped

# A function of a model's outputs and their batch, such as a loss, with a result for each sample.
Then = Callable[[Any, "Batch"], Any]
# Before its first use, a module is tested on a batch of this size, whole and in these parts.
TEST_SIZE = 5
TEST_PARTS = (range(2), range(2, TEST_SIZE))


class Plan(NamedTuple):
    """The calls of one forward pass that concern the whole batch, each in their order."""

    random_calls: list[RandomCall]
    normalizations: list[SampleShape]


class Splitter:
    """Wraps a model's runner, and splits each batch over the processes as a `Sharding` says."""

    def __init__(self, runner: Looped) -> None:
        self.runner = runner
        self._plans: dict[Any, Plan] = {}

    def __call__(
        self, params: Held, batch: Batch, train: bool, then: Then, sharding: Sharding
    ) -> Any:
        """Return `then(outputs, batch)` for the whole batch, computing only this process's part.

        Each tensor that `then` returns must be shaped (replicas, samples, ...). Buffers that the
        forward pass changes are updated in `params`.
        """
        total = len(batch)
        if sharding.world_size == 1 or total == 1:
            return then(_run(self.runner, params, batch, train, sharding.half), batch)
        # The parts are equally long, so that all processes build one graph. The last may overlap.
        length = -(-total // sharding.world_size)  # rounded up
        first = min(sharding.rank * length, total)  # the first sample that no lower rank has
        start = min(first, total - length)
        samples = range(start, start + length)
        if not batch.is_drawn:  # a problem has made this batch, so it may depend on x
            batch = batch.holding(_copy_tracked(dict(batch.shared), sharding))
        batch.count_as_used()  # the other processes read the rest
        part = batch.holding(batch[samples.start : samples.stop].shared)
        signature = train, *((name, value.shape[2:]) for name, value in part.shared.items())
        if signature not in self._plans:
            self._plans[signature] = self._test_splitting(params, batch[:TEST_SIZE], train)
        calls, normalizations = self._plans[signature]
        statistics = None
        if any(normalizations):
            counts = [min(length, max(total - r * length, 0)) for r in range(sharding.world_size)]
            statistics = PooledStatistics(normalizations, counts, sharding)

        state = _copy_tracked(dict(params), sharding)
        before = dict(state)
        outputs = self._run_on_part(
            state, part, train, calls, statistics, samples, total, sharding.half
        )
        flat, structure = tree_flatten(then(outputs, part))

        # Drop any overlap, and pad with zeros, so that the sum over ranks is the whole result.
        padded = {}
        for i, value in enumerate(flat):
            if isinstance(value, Tensor):
                if value.shape[1:2] != (length,):
                    raise self._refusal("returns something that has no entry for each sample")
                padding = [0, 0] * (value.ndim - 2) + [first, total - samples.stop]
                padded[i] = pad(value[:, first - start :], padding)

        # Buffers come out alike in all processes. Gradients go through those of rank 0 alone.
        changed = {name: value for name, value in state.items() if value is not before[name]}
        tracked = {name: v * (sharding.rank == 0) for name, v in changed.items() if v.requires_grad}
        totals = iter(sum_over_ranks([*padded.values(), *tracked.values()], sharding))
        flat = [next(totals) if i in padded else value for i, value in enumerate(flat)]
        params.update(changed | dict(zip(tracked, totals, strict=True)))
        return tree_unflatten(flat, structure)

    def _run_on_part(
        self,
        params: Held,
        part: Batch,
        train: bool,
        calls: list[RandomCall],
        statistics: Source | None,
        samples: range,
        total: int,
        half: bool = False,
    ) -> Any:
        """Run the model on `part`, which holds these `samples` of a batch of `total`."""
        runner = self.runner.one_by_one if calls else self.runner
        random_numbers = SliceRandomCalls(calls, samples, total) if calls else nullcontext()
        try:
            with random_numbers, statistics_from(statistics):
                return _run(runner, params, part, train, half)
        except UnsplittableRandomness:
            raise self._refusal("draws random numbers that belong to no one sample") from None
        except UnsplittableNormalization:
            raise self._normalization_refusal() from None

    @torch.no_grad()
    def _test_splitting(self, params: Held, batch: Batch, train: bool) -> Plan:
        """Return how to split the module. Raise InputError if splitting changes its results.

        The test needs no other process. A part's batch normalization is handed the statistics of
        the whole batch, so whatever difference remains comes from some other mixing of samples.
        """
        loop, indices = self.runner.one_by_one, np.arange(TEST_SIZE) % len(batch)
        point = {name: value[:1] for name, value in detached(dict(params)).items()}
        device = next(iter(point.values())).device

        def run_on(samples: range, run: Callable[..., Any]) -> tuple[list[Tensor], list[Tensor]]:
            """Return the outputs on these samples, and the model's tensors afterwards."""
            tensors = {name: v[:1, indices[samples]] for name, v in batch.shared.items()}
            with globally_seeded(0, device):
                part = batch.holding(tensors, np.zeros(1, int))
                state = dict(point)
                outputs = tree_leaves(run(state, part, train))
            return [v for v in outputs if isinstance(v, Tensor)], list(state.values())

        with globally_seeded(0, device):  # a layer that starts at zero would hide what it is given
            for name, value in trainable(point).items():
                point[name] = value + 0.3 * torch.randn_like(value) / value[0].numel() ** 0.25
        norms_on_two, norms_on_all = RecordInputs(), RecordInputs()
        with RecordRandomCalls() as on_two, statistics_from(norms_on_two):
            run_on(TEST_PARTS[0], loop)
        with RecordRandomCalls() as on_all, statistics_from(norms_on_all):
            whole, buffers = run_on(range(TEST_SIZE), loop)
        calls = with_batch_axes(on_two.calls, on_all.calls)
        shapes = sample_shapes(norms_on_two.inputs, norms_on_all.inputs)
        if any(value.shape[1:2] != (TEST_SIZE,) for value in whole):
            raise self._refusal("returns something that has no entry for each sample")

        run_part = partial(self._run_on_part, calls=calls, total=TEST_SIZE)
        norms = {s: ReplayStatistics(norms_on_all.inputs, shapes, s, _is_close) for s in TEST_PARTS}
        parts = [run_on(s, partial(run_part, statistics=norms[s], samples=s)) for s in TEST_PARTS]
        for samples, (outputs, after) in zip(TEST_PARTS, parts, strict=True):
            expected = [value[:, samples.start : samples.stop] for value in whole]
            if not all(map(_is_close, [*outputs, *after], [*expected, *buffers])):
                raise self._refusal(
                    "lets an output or a buffer depend on the other samples of a batch",
                    "Mix samples only by batch normalization, with them on its first axis",
                )
            if not norms[samples].rows_match:
                raise self._normalization_refusal()
        return Plan(calls, shapes)

    def _normalization_refusal(self) -> InputError:
        return self._refusal(
            "gives batch normalization an input whose rows do not go sample by sample",
            "Give each sample equally many consecutive rows, as inputs.flatten(0, 1) does",
        )

    def _refusal(self, cause: str, cure: str = "Treat each sample by itself") -> InputError:
        return InputError(
            f"{type(self.runner.module).__name__} {cause}, so a batch cannot be split over "
            f"processes. {cure}, or set trainer.devices=1."
        )


def _run(runner: Callable[..., Any], params: Held, batch: Batch, train: bool, half: bool) -> Any:
    """Run the model, in bfloat16 if `half`. Outputs are cast back, so that no loss is rounded."""
    if not half:
        return runner(params, batch, train)
    device = next(iter(params.values())).device
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
        outputs = runner(params, batch, train)
    return tree_map_only(Tensor, lambda v: v.float() if v.is_floating_point() else v, outputs)


def _copy_tracked(tensors: Params, sharding: Sharding) -> Params:
    """Apply `copy_to_ranks` to those of the tensors that require a gradient."""
    tracked = {name: value for name, value in tensors.items() if value.requires_grad}
    return tensors | dict(zip(tracked, copy_to_ranks([*tracked.values()], sharding), strict=True))


def _is_close(one: Tensor, other: Tensor) -> bool:
    """Return whether two tensors are equal but for rounding."""
    if one.shape != other.shape or not one.is_floating_point():
        return one.equal(other)
    tolerance = torch.finfo(one.dtype).eps ** 0.5
    return not (one - other).norm() > tolerance * other.norm()  # a diverged model passes
