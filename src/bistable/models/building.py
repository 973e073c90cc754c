"""Building modules from a user's model, and checking that they fit the data."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from bistable.core.arguments import bind_accepted, explain_validation_errors
from bistable.core.errors import InputError
from bistable.core.randomness import globally_seeded
from bistable.data.batch import Drawn
from bistable.data.replicas import Replicas
from bistable.models.calling import call
from bistable.models.ids import checking_ids, embeddings, take_ids
from bistable.models.layers import make_twice_differentiable

Model = Callable[..., nn.Module] | nn.Module
# The number of samples whose ids are checked, if the model has an embedding.
ID_PROBES = 32


class Blueprint:
    """A factory of modules. Each call builds a new one, using PyTorch's global generator.

    Args:
        model: A module, which is copied, or a callable that builds one. The callable is given
            `input_shape` and `num_classes` if it accepts them.
        data: The job's data.
        logits: The number of logits that the problem needs. If given, a module that returns a tuple
            or a dictionary is made to return its logits alone.
    """

    def __init__(self, model: Model, data: Replicas, logits: int | None = None) -> None:
        self.data, self.logits = data, logits
        #: The arguments that a callable model gets, if it accepts them.
        self.arguments = {
            "input_shape": data.input_shape,
            "num_classes": logits or data.num_outputs,
        }
        self.make: Callable[[], nn.Module]
        if isinstance(model, nn.Module):
            self.make = partial(copied, model)
        else:
            self.make = bind_accepted(model, **self.arguments)
        #: Whether `make` puts the same layer into each module. None until the first one is built.
        self._reuses_layers = False if isinstance(model, nn.Module) else None

    def __call__(self) -> nn.Module:
        module = self._unshared(self.make())
        make_twice_differentiable(module)
        take_ids(module)
        _keep_in_eval(module)
        if any(map(is_lazy, chain(module.parameters(), module.buffers()))):
            # A first forward pass gives lazy layers their shapes.
            self._run_on_samples(module, 2, torch.device("cpu"), torch.get_default_dtype())
        if self.logits:
            module.register_forward_hook(partial(_return_logits, self.logits))
        return module

    def _unshared(self, module: nn.Module) -> nn.Module:
        """Return `module`, or a copy of it if the user's callable reuses a layer, as a backbone.

        What is done to one module must not reach the next. A shared layer that one module has left
        in evaluation mode would seem to be frozen so by the user, and would never train.
        """
        if self._reuses_layers is None:
            self._reuses_layers = False
            if not vars(type(module)).get("tested"):
                with globally_seeded(0, self.data.pool.device):
                    other = self.make()
                self._reuses_layers = not set(module.modules()).isdisjoint(other.modules())
        return copied(module) if self._reuses_layers else module

    def placed(self) -> nn.Module:
        """Return a new module on the data's device, and with the data's dtype."""
        return self().to(self.data.pool.device, self.data.pool.dtype)

    def samples(self, count: int) -> Drawn:
        """Return a batch of the first `count` training samples, for one replica."""
        rows = self.data.sets["train"].rows[0].take(range(count), mode="wrap")
        return Drawn(self.data.pool, rows[None], np.zeros(1, int))

    @torch.no_grad()
    def _run_on_samples(
        self, module: nn.Module, count: int, device: torch.device, dtype: torch.dtype
    ) -> Any:
        """Put `module` in evaluation mode, and return its output on `count` training samples."""
        batch = self.samples(count)
        tensors = {
            name: value[0].to(device, dtype if value.is_floating_point() else None)
            for name, value in batch.shared.items()
        }
        return call(module.eval(), tensors, batch.aliases)

    def checked(self) -> nn.Module:
        """Return a `placed` module. Raise InputError if that fails, or if all of it is frozen."""
        try:
            with explain_validation_errors("model"):
                module = self.placed()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The model cannot be built for samples of shape {self.data.input_shape}: {error}. "
                "Check the model and its arguments."
            ) from error
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError(
                f"{type(module).__name__} has nothing to train. Unfreeze at least one parameter."
            )
        return module

    def require_fit(self, module: nn.Module) -> None:
        """Raise InputError unless `module` takes the data's samples and returns `logits` logits."""
        name, pool, count = type(module).__name__, self.data.pool, self.logits
        try:
            with checking_ids(module):
                logits = self._run_on_samples(module, 2, pool.device, pool.dtype)
                if embeddings(module):
                    self._run_on_samples(module, ID_PROBES, pool.device, pool.dtype)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name} cannot take samples of shape {self.data.input_shape}: {error}. Change its "
                "first layer, or the data (data.channels=3 turns grey images into colour)."
            ) from error
        if logits.shape != (2, count):
            wanted = f"this problem needs the shape ({count},), which it passes as num_classes"
            if count == self.data.num_classes:
                wanted = f"the data have {count} classes. It must return one logit for each"
            raise InputError(
                f"{name} returns shape {tuple(logits.shape[1:])} for a sample, but {wanted}; "
                f"torchvision's models take +model.num_classes={count}."
            )


def copied(module: nn.Module) -> nn.Module:
    """Return a deep copy of `module` that shares the memory of its frozen parameters.

    Unlike `copy.deepcopy` alone, this also handles lazy buffers and tensors that were computed from
    parameters, such as a normalized weight.
    """
    values = chain(module.buffers(), *(vars(layer).values() for layer in module.modules()))
    computed = [value for value in values if isinstance(value, Tensor) and not value.is_leaf]
    memo: dict[int, Any] = {id(value): value.detach().clone() for value in computed}
    memo |= {id(value): type(value)() for value in module.buffers() if is_lazy(value)}
    frozen = [v for v in module.parameters() if not v.requires_grad and type(v) is nn.Parameter]
    memo |= {id(value): nn.Parameter(value.data, requires_grad=False) for value in frozen}
    return copy.deepcopy(module, memo)


def main_logits(output: Any, classes: int) -> Tensor:
    """Return the logits within a model's output, or raise InputError if they are ambiguous.

    They are the output itself if it is a tensor, or else its entry `logits`, or else its only
    tensor of the shape (samples, classes).
    """
    if isinstance(output, Tensor):
        return output
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return named
    entries: list[Any] = []
    if isinstance(output, Mapping):
        entries = list(output.values())
    elif isinstance(output, list | tuple):
        entries = list(output)
    fitting = [e for e in entries if isinstance(e, Tensor) and e.shape[1:] == (classes,)]
    if len(fitting) == 1:
        return fitting[0]
    raise InputError(
        f"The model returns a {type(output).__name__} in which {len(fitting)} tensors have a logit "
        f"for each of the {classes} classes. Return the logits alone, or under the name `logits`."
    )


def _return_logits(classes: int, module: nn.Module, inputs: Any, output: Any) -> Tensor:
    return main_logits(output, classes)


def _keep_in_eval(module: nn.Module) -> None:
    """Make the submodules that the user has set to `eval()` ignore later calls of `train()`.

    If the whole module is in evaluation mode, as a loaded one often is, that says nothing about a
    part, and only the frozen ones stay.
    """
    kept = []
    for part in module.modules():
        parameters = list(part.parameters())
        frozen = parameters and not any(parameter.requires_grad for parameter in parameters)
        if not part.training and (module.training or frozen):
            kept += [layer for layer in part.modules() if not layer.training]
    for layer in kept:
        layer.train = partial(_train_children_only, layer)  # type: ignore[method-assign]


def _train_children_only(layer: nn.Module, mode: bool = True) -> nn.Module:
    """Do what `layer.train(mode)` does, but leave `layer` itself in evaluation mode."""
    type(layer).train(layer, mode)
    layer.training = False
    return layer
