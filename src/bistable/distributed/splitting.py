"""A model on each process's part of a batch, with the results that one process would have."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from bistable.core.errors import InputError
from bistable.core.params import Params, detached, trainable
from bistable.core.randomness import globally_seeded
from bistable.distributed.random_draws import Following, Irregular, Noting, RandomCall, by_sample
from bistable.distributed.sharding import Sharding, spread, summed

if TYPE_CHECKING:
    from bistable.data.batch import Batch
    from bistable.models.runners.looped import Held, Looped

Then = Callable[[Any, "Batch"], Any]
# A module is tried on so many samples, and on these parts of them.
TRIED, PARTS = 5, (range(2), range(2, 5))


class Splitter:
    """Runs an engine as a `Sharding` says."""

    def __init__(self, engine: Looped) -> None:
        self.engine = engine
        self._draws: dict[Any, list[RandomCall]] = {}

    def __call__(
        self, params: Held, batch: Batch, train: bool, then: Then, sharding: Sharding
    ) -> Any:
        total = len(batch)
        if sharding.world_size == 1 or total == 1:
            return then(_run(self.engine, params, batch, train, sharding.half), batch)
        # The parts are equally long, so that all processes build one graph. The last may overlap.
        length = -(-total // sharding.world_size)
        first = min(sharding.rank * length, total)
        own = range(start := min(first, total - length), start + length)
        if not batch.is_drawn:  # a problem has made it, perhaps of x
            batch = batch.holding(_spread(dict(batch.shared), sharding))
        part = batch.holding(batch[own.start : own.stop].shared)
        kind = train, *((name, value.shape[2:]) for name, value in part.shared.items())
        if kind not in self._draws:
            self._draws[kind] = self._examine(params, batch[:TRIED], train)

        before = dict(state := _spread(dict(params), sharding))
        outputs = self._on_part(state, part, train, self._draws[kind], own, total, sharding.half)
        flat, structure = tree_flatten(then(outputs, part))
        padded = {}
        for i, value in enumerate(flat):
            if isinstance(value, Tensor):
                if value.shape[1:2] != (length,):
                    raise self._refusal("returns something that has no entry for each sample")
                ends = [0, 0] * (value.ndim - 2) + [first, total - own.stop]
                padded[i] = pad(value[:, first - start :], ends)
        # Buffers come out alike in all processes. The first one's stand for all.
        changed = {name: value for name, value in state.items() if value is not before[name]}
        tied = {name: v * (sharding.rank == 0) for name, v in changed.items() if v.requires_grad}
        totals = iter(summed([*padded.values(), *tied.values()], sharding))
        flat = [next(totals) if i in padded else value for i, value in enumerate(flat)]
        params.update(changed | dict(zip(tied, totals, strict=True)))
        return tree_unflatten(flat, structure)

    def _on_part(
        self,
        params: Held,
        part: Batch,
        train: bool,
        draws: list[RandomCall],
        own: range,
        total: int,
        half: bool = False,
    ) -> Any:
        engine = self.engine.one_by_one if draws else self.engine
        try:
            with Following(draws, own, total) if draws else nullcontext():
                return _run(engine, params, part, train, half)
        except Irregular:
            raise self._refusal("draws random numbers that belong to no one sample") from None

    @torch.no_grad()
    def _examine(self, params: Held, batch: Batch, train: bool) -> list[RandomCall]:
        """Refuses a module whose parts do not give the whole. Returns the draws that it makes."""
        loop, places = self.engine.one_by_one, np.arange(TRIED) % len(batch)
        point = {name: value[:1] for name, value in detached(dict(params)).items()}
        device = next(iter(point.values())).device

        def on(samples: range, run: Callable[..., Any]) -> tuple[list[Tensor], list[Tensor]]:
            tensors = {name: v[:1, places[samples]] for name, v in batch.shared.items()}
            with globally_seeded(0, device):
                part = batch.holding(tensors, np.zeros(1, int))
                outputs = tree_leaves(run(state := dict(point), part, train))
            return [v for v in outputs if isinstance(v, Tensor)], list(state.values())

        with globally_seeded(0, device):  # a layer that starts at zero would hide what it is given
            for name, value in trainable(point).items():
                point[name] = value + 0.3 * torch.randn_like(value) / value[0].numel() ** 0.25
        with Noting() as on_two:
            on(PARTS[0], loop)
        with Noting() as on_all:
            whole, buffers = on(range(TRIED), loop)
        draws = by_sample(on_two.draws, on_all.draws)
        if any(value.shape[1:2] != (TRIED,) for value in whole):
            raise self._refusal("returns something that has no entry for each sample")
        parts = [
            on(own, partial(self._on_part, draws=draws, own=own, total=TRIED)) for own in PARTS
        ]
        for own, (outputs, after) in zip(PARTS, parts, strict=True):
            expected = [value[:, own.start : own.stop] for value in whole]
            if not all(map(_close, [*outputs, *after], [*expected, *buffers])):
                raise self._mixing()
        return draws

    def _mixing(self) -> InputError:
        for name, layer in self.engine.module.named_modules():
            if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None):
                cause = f"takes statistics of the whole batch in `{name}` ({type(layer).__name__})"
                return self._refusal(cause, "Replace batch normalization by GroupNorm or LayerNorm")
        return self._refusal("lets an output or a buffer depend on the other samples of a batch")

    def _refusal(self, cause: str, cure: str = "Treat each sample by itself") -> InputError:
        return InputError(
            f"{type(self.engine.module).__name__} {cause}, so a batch cannot be split over "
            f"processes. {cure}, or set trainer.devices=1."
        )


def _run(engine: Callable[..., Any], params: Held, batch: Batch, train: bool, half: bool) -> Any:
    """What comes out is in full precision again, so that no loss is rounded."""
    if not half:
        return engine(params, batch, train)
    device = next(iter(params.values())).device
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
        outputs = engine(params, batch, train)
    return tree_map_only(Tensor, lambda v: v.float() if v.is_floating_point() else v, outputs)


def _spread(tensors: Params, sharding: Sharding) -> Params:
    tracked = {name: value for name, value in tensors.items() if value.requires_grad}
    return tensors | dict(zip(tracked, spread([*tracked.values()], sharding), strict=True))


def _close(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape or not one.is_floating_point():
        return one.equal(other)
    tolerance = torch.finfo(one.dtype).eps ** 0.5
    return not (one - other).norm() > tolerance * other.norm()  # a diverged model passes
