"""From a user's model to modules that fit the data."""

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
from bistable.data.batch import Drawn
from bistable.data.replicas import Replicas
from bistable.models.calling import call
from bistable.models.ids import checking_ids, embeddings, take_ids
from bistable.models.layers import write_out

Model = Callable[..., nn.Module] | nn.Module
# The samples whose ids are checked, if the model has an embedding.
ID_PROBES = 32


class Blueprint:
    """Builds a new module at each call, with PyTorch's generator as it stands.

    With a number of `logits`, the module returns those alone.
    """

    def __init__(self, model: Model, data: Replicas, logits: int | None = None) -> None:
        self.data, self.logits = data, logits
        #: What the model is told about the data, if it asks.
        self.arguments = {
            "input_shape": data.input_shape,
            "num_classes": logits or data.num_outputs,
        }
        self.make: Callable[[], nn.Module]
        if isinstance(model, nn.Module):
            self.make = partial(copied, model)
        else:
            self.make = bind_accepted(model, **self.arguments)

    def __call__(self) -> nn.Module:
        module = self.make()
        write_out(module)
        take_ids(module)
        _keep_in_eval(module)
        if any(map(is_lazy, chain(module.parameters(), module.buffers()))):
            self._try(module, 2, torch.device("cpu"), torch.get_default_dtype())
        if self.logits:
            module.register_forward_hook(partial(_return_logits, self.logits))
        return module

    def placed(self) -> nn.Module:
        """One on the data's device, and of their number type."""
        return self().to(self.data.pool.device, self.data.pool.dtype)

    def samples(self, count: int) -> Drawn:
        """The first training samples, for one replica."""
        rows = self.data.sets["train"].rows[0].take(range(count), mode="wrap")
        return Drawn(self.data.pool, rows[None], np.zeros(1, int))

    @torch.no_grad()
    def _try(self, module: nn.Module, count: int, device: torch.device, dtype: torch.dtype) -> Any:
        batch = self.samples(count)
        tensors = {
            name: value[0].to(device, dtype if value.is_floating_point() else None)
            for name, value in batch.shared.items()
        }
        return call(module.eval(), tensors, batch.aliases)

    def checked(self) -> nn.Module:
        """A `placed` module that can train."""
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
        """Tries it on the data, for which it must return the `logits`."""
        name, pool, count = type(module).__name__, self.data.pool, self.logits
        try:
            with checking_ids(module):
                logits = self._try(module, 2, pool.device, pool.dtype)
                if embeddings(module):
                    self._try(module, ID_PROBES, pool.device, pool.dtype)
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
    """A deep copy, also of lazy buffers and computed weights. It shares the frozen ones."""
    values = chain(module.buffers(), *(vars(layer).values() for layer in module.modules()))
    computed = [value for value in values if isinstance(value, Tensor) and not value.is_leaf]
    known: dict[int, Any] = {id(value): value.detach().clone() for value in computed}
    known |= {id(value): type(value)() for value in module.buffers() if is_lazy(value)}
    frozen = [v for v in module.parameters() if not v.requires_grad and type(v) is nn.Parameter]
    known |= {id(value): nn.Parameter(value.data, requires_grad=False) for value in frozen}
    return copy.deepcopy(module, known)


def main_logits(output: Any, classes: int) -> Tensor:
    """The output itself, its entry `logits`, or its one entry with a column for each class."""
    if isinstance(output, Tensor):
        return output
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    entries = list(output.values()) if isinstance(output, Mapping) else output
    entries = entries if isinstance(entries, list | tuple) else []
    fitting = [e for e in entries if isinstance(e, Tensor) and e.shape[1:] == (classes,)]
    if isinstance(named, Tensor) or len(fitting) == 1:
        return named if isinstance(named, Tensor) else fitting[0]
    raise InputError(
        f"The model returns a {type(output).__name__} in which {len(fitting)} tensors have a logit "
        f"for each of the {classes} classes. Return the logits alone, or under the name `logits`."
    )


def _return_logits(classes: int, module: nn.Module, inputs: Any, output: Any) -> Tensor:
    return main_logits(output, classes)


def _keep_in_eval(module: nn.Module) -> None:
    """A part that the user set to `eval()` stays so.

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
    type(layer).train(layer, mode)
    layer.training = False
    return layer
