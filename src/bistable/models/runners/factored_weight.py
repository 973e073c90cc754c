"""A stand-in for a linear layer's weight, which computes the layer's outputs without the matrix.

Modules and problems get the stand-in in place of the weight. `torch.nn.functional.linear` works on
it. Any other use raises `NeedsMatrix`, so nothing can read a wrong value from it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from bistable.models.runners.replica_axis import by_rows, current_level, hidden, shown

#: Multiplies inputs (replicas, rows, features) by the weight, and returns (replicas, rows, width).
#: Its second argument is the index of the only replica, or None if the inputs are those of all.
Product = Callable[[Tensor, int | None], Tensor]
# What a stand-in tells about itself, as `__torch_function__` sees the methods and properties.
_PROPERTIES = "shape", "ndim", "dtype", "device", "is_cpu", "is_cuda", "requires_grad"
DESCRIBING = [
    *(Tensor.__len__, Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point),
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
]


class NeedsMatrix(BaseException):
    """Raised with the name of a weight that is used in a way that its factors cannot serve.

    It is no `Exception`, so that a module which catches those cannot go on without the weight.
    """


class FactoredWeight(Tensor):
    """The weights of all replicas, shaped (replicas, width, features), or the weight of one."""

    key: str
    product: Product
    #: The tensor whose dtype and device it has, shaped (replicas, width, features).
    like: Tensor
    #: In a loop over the replicas, the index of this one.
    replica: int | None
    #: Under `vmap` over the replicas, the depth of that `vmap`.
    level: int | None

    @staticmethod
    def of(key: str, like: Tensor, product: Product, stacked: bool = True) -> "FactoredWeight":
        """Return a stand-in for the weights named `key`, which are shaped like `like`."""
        shape = like.shape if stacked else like.shape[1:]
        weight: Any = Tensor._make_wrapper_subclass(
            FactoredWeight, shape, dtype=like.dtype, device=like.device, requires_grad=True
        )
        weight.key, weight.like, weight.product = key, like, product
        weight.replica = weight.level = None
        return weight

    @property
    def entries(self) -> int:
        """The number of entries of one replica's weight."""
        return self.like.shape[1] * self.like.shape[2]

    def unbind(self, dim: Any = 0) -> tuple[Tensor, ...]:
        """Return the weight of each replica, for a loop over them."""
        if dim != 0 or self.ndim != 3:
            raise NeedsMatrix(self.key)
        return tuple(self._of_one(replica, None) for replica in range(len(self.like)))

    def mapped(self) -> "FactoredWeight":
        """Return the weight that a module sees in the current `vmap` over the replicas."""
        return self._of_one(None, current_level())

    def _of_one(self, replica: int | None, level: int | None) -> "FactoredWeight":
        weight = self.of(self.key, self.like, self.product, stacked=False)
        weight.replica, weight.level = replica, level
        return weight

    def times(self, inputs: Tensor) -> Tensor:
        """Return inputs · weightᵀ for inputs with a leading axis of replicas, as a new tensor.

        The step on the weight follows from the gradient for this result. That holds only if
        ordinary autograd records the product, in the weight's own precision.
        """
        if (
            not torch.is_grad_enabled()
            or torch.is_autocast_enabled(inputs.device.type)
            or forward_ad._current_level >= 0
            or current_level() != self.level
            or len(inputs) != (len(self.like) if self.replica is None else 1)
        ):
            raise NeedsMatrix(self.key)
        return by_rows(lambda rows: self.product(rows, self.replica), inputs)

    def _linear(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        """Return one replica's outputs. Under `vmap`, one product serves all replicas."""
        if self.level is not None:
            outputs = hidden(self.times(shown(inputs, len(self.like))))
        elif self.replica is not None:
            outputs = self.times(inputs[None]).squeeze(0)
        else:
            raise NeedsMatrix(self.key)
        return outputs.clone() if bias is None else outputs + bias  # a module may overwrite this

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear:
            given = dict(zip(("input", "weight", "bias"), args, strict=False)) | (kwargs or {})
            if isinstance(given["weight"], cls):
                return given["weight"]._linear(given["input"], given.get("bias"))
        if func not in DESCRIBING:
            raise _refusal(args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Refuse the operations of code that bypasses `__torch_function__`, such as TorchScript."""
        raise _refusal(args, kwargs)


def _refusal(*arguments: Any) -> NeedsMatrix:
    weights = (value for value in tree_leaves(arguments) if isinstance(value, FactoredWeight))
    return NeedsMatrix(next(weights).key)


def factored_among(params: Mapping[str, Tensor]) -> dict[str, FactoredWeight]:
    """Return the stand-ins among a module's parameters."""
    return {name: value for name, value in params.items() if type(value) is FactoredWeight}
