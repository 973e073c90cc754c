"""An `nn.Module` as a function of its parameters, for one replica after the other."""

from collections.abc import Collection, Iterable, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map

from bistable.core.params import BUFFER, Params
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.models.batch_norm import make_differentiable
from bistable.models.calling import Named, arguments, split

Held = MutableMapping[str, Tensor]


def start_of(module: nn.Module) -> Params:
    """Its parameters and buffers, as one replica holds them."""
    params = {
        name if value.requires_grad else BUFFER + name: value.detach()
        for name, value in module.named_parameters()
    }
    return params | {BUFFER + name: value for name, value in module.named_buffers()}


class Looped:
    """Runs any module, since a loop puts no limit on what it may do.

    What `params` leave out, the module has itself.
    """

    def __init__(self, module: nn.Module, in_graph: Collection[str] = ()) -> None:
        self.module = module
        #: The buffers that derivatives pass through. The others count as constants.
        self.in_graph = make_differentiable(module) | set(in_graph)
        self._buffers = [name for name, _ in module.named_buffers()]
        self._training: bool | None = None

    def start(self, params: Params) -> Params:
        """Those of a new module, laid out as it computes best."""
        return params

    def prepare_to_compile(self, params: Params) -> None:
        """From now on, train in the way that compiles best. It may lay `params` out anew."""

    def __call__(self, params: Held, batch: Batch, train: bool = False) -> Any:
        """The outputs, each with an axis of replicas. Training rebinds the buffers in `params`."""
        return self.one_by_one(params, batch, train)

    def one_by_one(self, params: Held, batch: Batch, train: bool = False) -> Any:
        """Return the outputs from a loop over the replicas, however a subclass computes them."""
        columns = {name: value.unbind() for name, value in self._named(params, train)}
        given, count, results = self._given(batch), len(batch.seeds), []
        device = next(iter(batch.shared.values())).device
        for i, seed in enumerate(batch.seeds):
            state = {name: column[i * len(column) // count] for name, column in columns.items()}
            own = {name: value[i * len(value) // count] for name, value in given.items()}
            with torch_seeded(seed, device):
                results.append(self._one(state, own))
        for name in self._buffers if train else ():
            params[BUFFER + name] = torch.stack([buffers[name] for _, buffers in results])
        return tree_map(_stacked, *(outputs for outputs, _ in results))

    def _given(self, batch: Batch) -> Named:
        return arguments(self.module, batch.shared, batch.aliases)

    def _named(self, params: Held, train: bool) -> Iterable[tuple[str, Tensor]]:
        """Sets the mode, and gives the tensors under the module's own names."""
        if train != self._training:
            self.module.train(train)
            self._training = train
        for key, value in params.items():
            name = key.removeprefix(BUFFER)
            yield name, value.detach() if key != name and name not in self.in_graph else value

    def _one(self, state: Params, given: Named) -> tuple[Any, Params]:
        """The outputs of one replica, and its buffers afterwards."""
        state = state | {name: state[name].clone() for name in self._buffers}
        with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
            outputs = functional_call(self.module, state, *split(given))
        return outputs, {name: state[name] for name in self._buffers}


def _stacked(*values: Any) -> Tensor | None:
    """What is not a tensor, such as a transformer's cache, is left out."""
    return torch.stack(values) if isinstance(values[0], Tensor) else None
