"""An `nn.Module` as a function of its parameters, for one replica after the other."""

from collections.abc import Callable, Collection, Iterable, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map

from bistable.core.params import BUFFER, Params
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.models.batch_norm import across_processes, make_differentiable
from bistable.models.calling import Named, arguments, split

#: A module's parameters and buffers by name, each with a leading axis of replicas.
Held = MutableMapping[str, Tensor]
#: A plugin's forward pass: (params, batch, train) → the outputs, or None to decline.
FastForward = Callable[[Held, Batch, bool], Any]


def start_of(module: nn.Module) -> Params:
    """Return the module's parameters and buffers. Frozen parameters are named like buffers."""
    params = {
        name if value.requires_grad else BUFFER + name: value.detach()
        for name, value in module.named_parameters()
    }
    return params | {BUFFER + name: value for name, value in module.named_buffers()}


class Looped:
    """A runner that loops over the replicas, and so works for any module.

    Tensors that are missing from `params` are taken from the module itself.

    Args:
        module: The module whose `forward` is run.
        in_graph: The names of further buffers that derivatives must pass through.
    """

    #: The subclasses try this before their own forward pass.
    fast_forward: FastForward | None = None

    def __init__(self, module: nn.Module, in_graph: Collection[str] = ()) -> None:
        self.module = module
        #: The buffers that derivatives pass through. The others count as constants.
        self.in_graph = make_differentiable(module) | set(in_graph)
        self._buffers = [name for name, _ in module.named_buffers()]
        every: list[tuple[str, Tensor]] = [*module.named_parameters(remove_duplicate=False)]
        every += module.named_buffers(remove_duplicate=False)
        #: Whether a tensor has several names. Looking for those takes long, at each call.
        self._is_tied = len({id(value) for _, value in every}) < len(every)
        self._training: bool | None = None

    def start(self, params: Params) -> Params:
        """Return a new module's `params` in the memory layout that suits this runner."""
        return params

    def prepare_to_compile(self, params: Params) -> None:
        """Train in the way that compiles best from now on. It may change `params`' layout."""

    def __call__(self, params: Held, batch: Batch, train: bool = False) -> Any:
        """Return the module's outputs, each with a leading axis of replicas.

        With `train`, the buffers in `params` are replaced by their updated values.
        """
        return self.one_by_one(params, batch, train)

    def one_by_one(self, params: Held, batch: Batch, train: bool = False) -> Any:
        """Return the outputs from a loop over the replicas, however a subclass computes them."""
        unstacked = {name: value.unbind() for name, value in self._enter_mode(params, train)}
        given, count, results = self._arguments(batch), len(batch.seeds), []
        device = next(iter(batch.shared.values())).device
        for i, seed in enumerate(batch.seeds):
            # Consecutive replicas may share an entry of the leading axis.
            state = {name: each[i * len(each) // count] for name, each in unstacked.items()}
            inputs = {name: each[i * len(each) // count] for name, each in given.items()}
            with torch_seeded(seed, device):
                results.append(self._run_replica(state, inputs))
        if train:
            for name in self._buffers:
                params[BUFFER + name] = torch.stack([buffers[name] for _, buffers in results])
        return tree_map(_stacked, *(outputs for outputs, _ in results))

    def _arguments(self, batch: Batch) -> Named:
        """Return the tensors of the batch that the module's `forward` takes."""
        return arguments(self.module, batch.shared, batch.aliases)

    def _enter_mode(self, params: Held, train: bool) -> Iterable[tuple[str, Tensor]]:
        """Set training or evaluation mode, and yield `params` under the module's own names."""
        if train != self._training:
            self.module.train(train)
            self._training = train
        for key, value in params.items():
            name = key.removeprefix(BUFFER)
            is_constant = key != name and name not in self.in_graph
            yield name, value.detach() if is_constant else value

    def _run_replica(self, state: Params, given: Named) -> tuple[Any, Params]:
        """Return the outputs of one replica, and its buffers afterwards."""
        state = state | {name: state[name].clone() for name in self._buffers}
        # Fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH), across_processes():
            outputs = functional_call(self.module, state, *split(given), tie_weights=self._is_tied)
        return outputs, {name: state[name] for name in self._buffers}


def _stacked(*values: Any) -> Tensor | None:
    """Stack the replicas' outputs. Return None for other objects, such as a transformer's cache."""
    return torch.stack(values) if isinstance(values[0], Tensor) else None
