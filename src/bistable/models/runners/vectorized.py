"""Run any module for all replicas in one call, by `vmap`, where that is possible and faster."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from bistable.core.params import BUFFER, Params, gradient, leaves, trainable
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.data.matrices import stretch
from bistable.distributed.batch_statistics import statistics_from, unit_statistics
from bistable.models.calling import Named
from bistable.models.checks.derivatives import any_loss
from bistable.models.runners.factored_weight import factored_among
from bistable.models.runners.looped import Held, Looped
from bistable.models.runners.replica_axis import FASTER_FORWARD, hidden, shown, vmap_over

DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
# `vmap` saves the overhead of small operations. It loses with few replicas, and where one replica's
# parameters or a batch's activations (in numbers) are large enough for the cache to matter.
FEWEST_REPLICAS, MOST_PARAMETERS, MOST_ACTIVATIONS = 3, 100_000, 200_000
# On a GPU it wins until one call keeps the device busy, so its limits only spare memory: that of
# the trial in `maps`, and that of the activations of all replicas together.
GPU_PARAMETERS, GPU_ACTIVATIONS = 10_000_000, 2**27
# So many parameters in factors do not count. The limit spares the memory of the trial in `maps`.
MOST_IN_FACTORS = 4_000_000

#: A dropout layer, and ones in the shape of its input.
DropoutCall = tuple[Any, Tensor]


class Vectorized(Looped):
    """A runner that uses `vmap` where that is faster than the loop, and gives the loop's values.

    Dropout's masks are drawn before the forward pass, exactly as the loop would draw them.

    Args:
        module: The module whose `forward` is run.
        probe: Returns the parameters and the batch on which `vmap` is compared with the loop.
    """

    def __init__(self, module: nn.Module, probe: Callable[[], tuple[Params, Batch]]) -> None:
        super().__init__(module)
        self._probe = probe
        #: Whether training uses `vmap` at any size, which suits compiled code.
        self._always_vmap = False
        self._parameters = sum(value.numel() for value in module.parameters())
        self._on_gpu = any(value.is_cuda for value in module.parameters())
        self._activations = 0  # for each sample
        #: During a pass by `vmap`, the masks that the dropout layers have yet to apply.
        self._masks: Iterator[Tensor] | None = None
        #: While `_record_dropouts` runs, the calls so far.
        self._calls: list[DropoutCall] | None = None
        #: The dropout calls of one forward pass, for each combination of input shapes.
        self._dropouts: dict[Any, list[DropoutCall]] = {}
        for layer in module.modules():
            if type(layer) in DROPOUTS:
                layer.forward = partial(self._dropout, layer)
            elif type(layer) in FASTER_FORWARD and "forward" not in vars(layer):
                layer.forward = partial(FASTER_FORWARD[type(layer)], layer)

    def prepare_to_compile(self, params: Params) -> None:
        """Train by `vmap` from now on, and store a large model's linear layers by columns.

        That is the layout in which `vmap` returns their gradients.
        """
        self._always_vmap = self.maps
        if not self._always_vmap or self._parameters <= MOST_PARAMETERS:
            return
        for name, layer in self.module.named_modules():
            key = f"{name}.weight"
            if type(layer) is nn.Linear and key in params:
                params[key] = params[key].mT.contiguous().mT

    def is_faster(self, batch: Batch, in_factors: int = 0) -> bool:
        """Return whether `vmap` works for this module, and beats the loop on this batch.

        `in_factors` is the number of parameters that are kept in factors.
        """
        replicas = len(batch.seeds)
        fewest, parameters, activations = FEWEST_REPLICAS, MOST_PARAMETERS, MOST_ACTIVATIONS
        if self._on_gpu:
            fewest, parameters = 2, GPU_PARAMETERS
            activations = max(activations, GPU_ACTIVATIONS // replicas)
        return (
            replicas >= fewest
            and self._parameters - min(in_factors, MOST_IN_FACTORS) <= parameters
            and self.maps
            and self._activations * len(batch) <= activations
        )

    def __call__(self, params: Held, batch: Batch, train: bool = False) -> Any:
        if self.fast_forward:
            outputs = self.fast_forward(params, batch, train)
            if outputs is not None:
                return outputs
        in_factors = sum(weight.entries for weight in factored_among(params).values())
        if (train and self._always_vmap) or self.is_faster(batch, in_factors):
            return self._by_vmap(params, batch, train)
        return super().__call__(params, batch, train)

    def _by_vmap(self, params: Held, batch: Batch, train: bool) -> Any:
        """Return the outputs of all replicas from one call of the module."""
        count, given = len(batch.seeds), self._arguments(batch)
        state = {name: stretch(value, count) for name, value in self._enter_mode(params, train)}
        factored = factored_among(state)
        shapes = tuple((name, value.shape[1:]) for name, value in given.items())
        if train and shapes not in self._dropouts:
            matrices = {name: weight.like for name, weight in factored.items()}
            self._dropouts[shapes] = self._record_dropouts(state | matrices, given)
        calls = self._dropouts[shapes] if train else []
        masks = batch.random(partial(_draw_masks, calls)) if calls else []
        given = {name: stretch(value, count) for name, value in given.items()}

        def with_replicas(value: Any) -> Tensor | None:
            return shown(value, count) if isinstance(value, Tensor) else None

        with vmap_over(count):
            own: Params = {n: v.mapped() for n, v in factored.items()}
            own |= {n: hidden(v) for n, v in state.items() if n not in factored}
            self._masks = map(hidden, masks)
            try:
                outputs, buffers = self._run_replica(own, {n: hidden(v) for n, v in given.items()})
            finally:
                self._masks = None
            outputs = tree_map(with_replicas, outputs)
            buffers = {name: shown(value, count) for name, value in buffers.items()}
        if train:
            for name in self._buffers:
                params[BUFFER + name] = buffers[name]
        return outputs

    def _dropout(self, layer: Any, inputs: Tensor) -> Tensor:
        """Stand in for a dropout layer's `forward`, to apply a mask or to record the call."""
        if layer.training and self._masks is not None:
            return inputs * next(self._masks)
        if layer.training and self._calls is not None:
            self._calls.append((layer, torch.ones_like(inputs)))
        result: Tensor = type(layer).forward(layer, inputs)
        return result

    @torch.no_grad()
    @statistics_from(unit_statistics)  # the other processes do not make this pass
    def _record_dropouts(self, state: Params, given: Named) -> list[DropoutCall]:
        """Run the first replica, and return the calls of dropout layers in their order."""
        calls: list[DropoutCall] = []
        self._calls = calls
        first_state = {name: value[0] for name, value in state.items()}
        first_inputs = {name: value[0] for name, value in given.items()}
        with torch_seeded(0, next(iter(state.values())).device):
            self._run_replica(first_state, first_inputs)
        self._calls = None
        return calls

    @cached_property
    @statistics_from(None)  # the probe is a whole batch, even if a part of another asks for it
    def maps(self) -> bool:
        """Whether `vmap` runs and agrees with the loop, in both modes and to second order."""
        if getattr(self.module, "looped", False):
            return False
        params, batch = self._probe()
        self._count_activations(params, batch)
        tolerance = torch.finfo(next(iter(trainable(params).values())).dtype).eps ** 0.4
        for train in (True, False):
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", ".*batching rule")  # vmap would just loop
                    mapped = _derivatives(partial(self._by_vmap, batch=batch, train=train), params)
                loop = _derivatives(
                    partial(Looped.__call__, self, batch=batch, train=train), params
                )
            except Exception:
                return False
            pairs = zip(mapped, loop, strict=True)
            if not all((a - b).norm() <= tolerance * b.norm() for a, b in pairs):
                return False
        return True

    @torch.no_grad()
    def _count_activations(self, params: Params, batch: Batch) -> None:
        """Count the numbers that the module's layers output for one sample."""
        samples = len(batch) * len(batch.seeds)

        def count(_: Any, __: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                self._activations += output.numel() // samples

        layers = [layer for layer in self.module.modules() if not list(layer.children())]
        hooks = [layer.register_forward_hook(count) for layer in layers]
        Looped.__call__(self, dict(params), batch)
        for hook in hooks:
            hook.remove()


def _draw_masks(calls: list[DropoutCall], seeds: np.ndarray) -> list[Tensor]:
    """Return the masks of each dropout call, stacked by replica. Equal seeds give equal masks."""
    drawn = {}
    for seed in set(seeds):
        with torch_seeded(seed, calls[0][1].device):
            drawn[seed] = [_mask(layer, ones) for layer, ones in calls]
    return [torch.stack(masks) for masks in zip(*(drawn[seed] for seed in seeds), strict=True)]


def _mask(layer: Any, ones: Tensor) -> Tensor:
    """Draw a mask by applying the dropout layer to ones, in training mode."""
    before, layer.training = layer.training, True
    mask: Tensor = type(layer).forward(layer, ones.clone())
    layer.training = before
    return mask


@torch.enable_grad()
def _derivatives(call: Callable[[Params], Any], params: Params) -> list[Tensor]:
    """Return the outputs, the updated buffers, a gradient and a second derivative, as vectors."""
    point = leaves(trainable(params))
    state = params | point
    outputs = {str(i): v for i, v in enumerate(tree_leaves(call(state))) if isinstance(v, Tensor)}
    [slope] = gradient(any_loss(outputs), point, create_graph=True)
    [curvature] = gradient(torch.stack([v.square().sum() for v in slope.values()]).sum(), point)
    parts = outputs, state, slope, curvature
    return [torch.cat([v.detach().flatten().double() for v in part.values()]) for part in parts]
