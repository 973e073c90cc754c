"""Any module for all replicas in one call, by `vmap`, where that is possible and faster."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from bistable.core.params import BUFFER, Params, gradient, leaves, trainable
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.data.matrices import stretch
from bistable.models.calling import Named
from bistable.models.checks.derivatives import any_loss
from bistable.models.runners.looped import Held, Looped

DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
# `vmap` saves the overhead of small operations. It loses with few replicas, and where one replica's
# parameters or a batch's activations (in numbers) are large enough for the cache to matter.
FEWEST_REPLICAS, MOST_PARAMETERS, MOST_ACTIVATIONS = 3, 100_000, 200_000


class Vectorized(Looped):
    """Gives the loop's values. Dropout's masks are drawn beforehand, as the loop draws them."""

    def __init__(self, module: nn.Module, probe: Callable[[], tuple[Params, Batch]]) -> None:
        """`probe` makes the parameters and the batch on which `vmap` is first tried."""
        super().__init__(module)
        self._probe = probe
        #: Whether training takes `vmap` whatever the sizes, as compiling wants it.
        self.always = False
        self._parameters = sum(value.numel() for value in module.parameters())
        self._activations = 0  # for each sample
        self._masks: Iterator[Tensor] | None = None
        self._calls: list[tuple[Any, Tensor]] | None = None
        self._dropouts: dict[Any, list[tuple[Any, Tensor]]] = {}
        for layer in module.modules():
            if type(layer) in DROPOUTS:
                layer.forward = partial(self._dropout, layer)

    def prepare_to_compile(self, params: Params) -> None:
        """`vmap` gives a linear layer's gradient by columns. Large models store it so too."""
        self.always = self.maps
        for name, layer in self.module.named_modules():
            large = self.always and self._parameters > MOST_PARAMETERS
            if large and type(layer) is nn.Linear and (key := f"{name}.weight") in params:
                params[key] = params[key].mT.contiguous().mT

    def is_faster(self, batch: Batch) -> bool:
        return (
            len(batch.seeds) >= FEWEST_REPLICAS
            and self._parameters <= MOST_PARAMETERS
            and self.maps
            and self._activations * len(batch) <= MOST_ACTIVATIONS
        )

    def __call__(self, params: Held, batch: Batch, train: bool = False) -> Any:
        if (train and self.always) or self.is_faster(batch):
            return self.together(params, batch, train)
        return super().__call__(params, batch, train)

    def together(self, params: Held, batch: Batch, train: bool) -> Any:
        count, given = len(batch.seeds), self._given(batch)
        state = {name: stretch(value, count) for name, value in self._named(params, train)}
        shapes = tuple((name, value.shape[1:]) for name, value in given.items())
        if train and shapes not in self._dropouts:
            self._dropouts[shapes] = self._note_dropouts(state, given)
        calls = self._dropouts[shapes] if train else []
        masks = batch.random(partial(_draw_masks, calls)) if calls else []
        layout: list[Any] = []

        def one(state: Params, given: Named, masks: list[Tensor]) -> tuple[Any, Params]:
            self._masks = iter(masks)
            try:
                outputs, buffers = self._one(state, given)
            finally:
                self._masks = None
            flat, structure = tree_flatten(outputs)
            layout[:] = len(flat), structure
            return {i: v for i, v in enumerate(flat) if isinstance(v, Tensor)}, buffers

        stretched = {name: stretch(value, count) for name, value in given.items()}
        tensors, buffers = torch.vmap(one)(state, stretched, masks)
        for name in self._buffers if train else ():
            params[BUFFER + name] = buffers[name]
        return tree_unflatten(map(tensors.get, range(layout[0])), layout[1])

    def _dropout(self, layer: Any, inputs: Tensor) -> Tensor:
        if layer.training and self._masks is not None:
            return inputs * next(self._masks)
        if layer.training and self._calls is not None:
            self._calls.append((layer, torch.ones_like(inputs)))
        result: Tensor = type(layer).forward(layer, inputs)
        return result

    @torch.no_grad()
    def _note_dropouts(self, state: Params, given: Named) -> list[tuple[Any, Tensor]]:
        self._calls = calls = list[tuple[Any, Tensor]]()
        with torch_seeded(0, next(iter(state.values())).device):
            self._one(*({name: v[0] for name, v in part.items()} for part in (state, given)))
        self._calls = None
        return calls

    @cached_property
    def maps(self) -> bool:
        """Tries both ways in both modes, up to the second derivative. `vmap` may just fail."""
        params, batch = self._probe()
        self._count_activations(params, batch)
        tolerance = torch.finfo(next(iter(trainable(params).values())).dtype).eps ** 0.4
        for train in (True, False):
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", ".*batching rule")  # it would loop inside
                    ours = _derivatives(partial(self.together, batch=batch, train=train), params)
                loop = _derivatives(
                    partial(Looped.__call__, self, batch=batch, train=train), params
                )
            except Exception:
                return False
            pairs = zip(ours, loop, strict=True)
            if not all((a - b).norm() <= tolerance * b.norm() for a, b in pairs):
                return False
        return True

    @torch.no_grad()
    def _count_activations(self, params: Params, batch: Batch) -> None:
        samples = len(batch) * len(batch.seeds)

        def count(_: Any, __: Any, output: Any) -> None:
            self._activations += output.numel() // samples if isinstance(output, Tensor) else 0

        layers = [layer for layer in self.module.modules() if not list(layer.children())]
        hooks = [layer.register_forward_hook(count) for layer in layers]
        Looped.__call__(self, dict(params), batch)
        for hook in hooks:
            hook.remove()


def _draw_masks(calls: list[tuple[Any, Tensor]], seeds: np.ndarray) -> list[Tensor]:
    drawn = {}
    for seed in set(seeds):
        with torch_seeded(seed, calls[0][1].device):
            drawn[seed] = [_mask(layer, ones) for layer, ones in calls]
    return [torch.stack(masks) for masks in zip(*(drawn[seed] for seed in seeds), strict=True)]


def _mask(layer: Any, ones: Tensor) -> Tensor:
    before, layer.training = layer.training, True
    mask: Tensor = type(layer).forward(layer, ones.clone())
    layer.training = before
    return mask


@torch.enable_grad()
def _derivatives(call: Callable[[Params], Any], params: Params) -> list[Tensor]:
    """The outputs, the buffers afterwards, a gradient and a second derivative, each as a vector."""
    point = leaves(trainable(params))
    state = params | point
    outputs = {str(i): v for i, v in enumerate(tree_leaves(call(state))) if isinstance(v, Tensor)}
    [slope] = gradient(any_loss(outputs), point, create_graph=True)
    [curvature] = gradient(torch.stack([v.square().sum() for v in slope.values()]).sum(), point)
    parts = outputs, state, slope, curvature
    return [torch.cat([v.detach().flatten().double() for v in part.values()]) for part in parts]
