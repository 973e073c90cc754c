"""Holding a frozen model's large weights in bfloat16, while it computes in full precision.

Computing in bfloat16 would round away the small differences that hypergradients and stability are
made of. So each weight is cast when it is used, and no graph keeps the cast copy.
"""

from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn


class _Product(torch.autograd.Function):
    """The product of inputs and a constant matrix, in the inputs' dtype. It has all derivatives."""

    @staticmethod
    def forward(inputs: Tensor, matrix: Tensor) -> Tensor:
        return inputs @ matrix.to(inputs.dtype)

    @staticmethod
    def setup_context(context: Any, arguments: tuple[Tensor, Tensor], output: Tensor) -> None:
        context.matrix = arguments[1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Product.apply(gradient, context.matrix.T), None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, _: Tensor) -> Any:
        return _Product.apply(tangent, context.matrix)


class HalfWeights:
    """Keeps the frozen weights of a model's linear layers and embeddings in bfloat16.

    Args:
        model: A model that has been loaded in bfloat16. It is changed in place.
    """

    def __init__(self, model: nn.Module) -> None:
        from transformers.pytorch_utils import Conv1D

        self.model, self.dtype = model, torch.float32
        self._layers: list[nn.Module] = []
        for layer in model.modules():
            if any(value.requires_grad for value in layer.parameters()):
                continue
            if type(layer) in (nn.Linear, Conv1D):
                layer.forward = partial(self._linear, layer)
                self._layers.append(layer)
            elif isinstance(layer, nn.Embedding):
                layer.register_forward_hook(lambda _, __, rows: rows.to(self.dtype))
                self._layers.append(layer)

    def compute_in(self, dtype: torch.dtype) -> None:
        """Make the model compute in `dtype`, and cast all its other tensors to that."""
        self.dtype, kept = dtype, {id(layer.weight) for layer in self._layers}
        for value in chain(self.model.parameters(), self.model.buffers()):
            if value.is_floating_point() and id(value) not in kept:
                value.data = value.data.to(dtype)

    def _linear(self, layer: Any, inputs: Tensor) -> Any:
        """Stand in for a linear layer's `forward`."""
        if torch.is_autocast_enabled(inputs.device.type):  # bfloat16 is asked for
            return type(layer).forward(layer, inputs)
        matrix = layer.weight.T if type(layer) is nn.Linear else layer.weight
        outputs = _Product.apply(inputs.to(self.dtype), matrix)
        return outputs if layer.bias is None else outputs + layer.bias
