"""An `nn.Module` as a function of its parameters, for all replicas at once."""

import copy
from collections.abc import Callable, MutableMapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from bistable.arguments import bind_accepted, explained
from bistable.data.batch import Batch
from bistable.data.randomness import torch_seeded
from bistable.data.replicas import Replicas
from bistable.errors import InputError
from bistable.models.batch_norm import make_differentiable
from bistable.models.mlp import MLP
from bistable.models.params import BUFFER, Params

Model = Callable[..., nn.Module] | nn.Module


class Network:
    """Runs any module, one replica after the other.

    A loop, unlike `vmap`, lets the copies of a repeat share their dropout masks while the repeats
    do not, and puts no limit on what `forward` may do.
    """

    stateless = True

    def __init__(self, build: Callable[[], nn.Module], module: nn.Module) -> None:
        self.build, self.module = build, module
        self._statistics = make_differentiable(module)
        self._buffers = {name for name, _ in module.named_buffers()}

    def start(self) -> Params:
        """The parameters and buffers of a new module."""
        module = self.build()
        params = {
            name if value.requires_grad else BUFFER + name: value.detach()
            for name, value in module.named_parameters()
        }
        return params | {BUFFER + name: value for name, value in module.named_buffers()}

    def __call__(
        self, params: MutableMapping[str, Tensor], batch: Batch, train: bool = False
    ) -> Tensor:
        """The logits, (replicas, samples, classes). Training rebinds the buffers in `params`."""
        self.module.train(train)
        columns = {}
        for key, value in params.items():
            name = key.removeprefix(BUFFER)
            if key != name and name not in self._statistics:
                value = value.detach()
            columns[name] = value.unbind()
        states, logits, shared = [], [], batch.shared_inputs
        # Fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            for i, seed in enumerate(batch.seeds):
                state = {name: column[i] for name, column in columns.items()}
                state |= {name: state[name].clone() for name in self._buffers}
                inputs = shared[i * len(shared) // len(batch.seeds)].clone()
                with torch_seeded(seed, inputs.device):
                    logits.append(functional_call(self.module, state, inputs))
                states.append(state)
        if train:
            for name in self._buffers:
                params[BUFFER + name] = torch.stack([state[name] for state in states])
        return torch.stack(logits)


def network_for(model: Model, data: Replicas) -> Network:
    """Build the model for these data, and check that it fits them."""
    if not data.num_classes:
        raise InputError("This problem classifies, and the data have no classes. Choose data=...")
    build: Callable[[], nn.Module]
    if isinstance(model, nn.Module):
        build = partial(copy.deepcopy, model)
    else:
        build = bind_accepted(model, input_shape=data.input_shape, num_classes=data.num_classes)
    with torch_seeded(0):
        module = _checked(build, data)
    if type(module) is MLP and module.plain and all(p.requires_grad for p in module.parameters()):
        from bistable.models.stacked import StackedMLP  # it derives from Network

        return StackedMLP(build, module)
    return Network(build, module)


def _checked(build: Callable[[], nn.Module], data: Replicas) -> nn.Module:
    shape, classes = data.input_shape, data.num_classes
    try:
        with explained("model"):
            module = build().to(data.pool.device, data.pool.dtype)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model cannot be built for samples of shape {shape}: {error}. "
            "Check model._target_ and its arguments."
        ) from error
    name = type(module).__name__
    try:
        with torch.no_grad():
            logits = module.eval()(data.pool.gather(data.sets["train"].rows[0, [0, 0]]))
    except Exception as error:
        raise InputError(
            f"{name} cannot take samples of shape {shape}: {error}. Change its first layer, or the "
            "data (data.channels=3 turns grey images into colour)."
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (2, classes):
        got = f"shape {tuple(logits.shape[1:])}" if isinstance(logits, Tensor) else type(logits)
        raise InputError(
            f"{name} returns {got} for a sample, but the data have {classes} classes. It must "
            f"return one logit for each; torchvision's models take +model.num_classes={classes}."
        )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{name} has nothing to train. Unfreeze at least one parameter.")
    return module
