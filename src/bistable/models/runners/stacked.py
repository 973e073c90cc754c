"""Run a plain MLP for all replicas at once, by batched matrix products."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.models.runners.factored_weight import FactoredWeight
from bistable.models.runners.looped import Held, Looped
from bistable.models.zoo.mlp import ACTIVATIONS, MLP


class StackedMLP(Looped):
    """A runner for an MLP of linear layers and activations, with one product for each layer."""

    def __init__(self, module: MLP) -> None:
        super().__init__(module)
        #: The names of each layer's weight and bias.
        self.layers = [(f"{name}.weight", f"{name}.bias") for name in module.linears]
        self.activation = module.activation
        self.activate = ACTIVATIONS[module.activation]()
        #: The shape of each parameter in one replica.
        self.shapes = {name: tuple(value.shape) for name, value in module.named_parameters()}
        first_weight, _ = self.layers[0]
        features = self.shapes[first_weight][1]
        #: The number of input features, followed by the width of each layer's output.
        self.widths = (features, *(self.shapes[bias][0] for _, bias in self.layers))

    def start(self, params: Params) -> Params:
        """Store a hidden first layer feature by feature, so that zero inputs can be skipped."""
        if len(self.layers) == 1:
            return params
        first_weight, _ = self.layers[0]
        return params | {first_weight: params[first_weight].mT.contiguous().mT}

    def __call__(self, params: Held, batch: Batch, train: bool = False) -> Tensor:
        """Return the outputs, shaped (replicas, samples, classes)."""
        if self.fast_forward:
            outputs: Tensor | None = self.fast_forward(params, batch, train)
            if outputs is not None:
                return outputs
        weight, bias = self.layers[0]
        W, b = params[weight], params[bias]
        if is_differentiated(W):
            values = _linear(batch.inputs.flatten(2), W, b)
        else:
            values = batch.matrices.times(W.detach().mT) + b[:, None]
        return self.finish(params, values, layers_done=1)

    def finish(self, params: Held, values: Tensor, layers_done: int) -> Tensor:
        """Return the outputs, given the `values` of an earlier layer before its activation."""
        for weight, bias in self.layers[layers_done:]:
            values = _linear(self.activate(values), params[weight], params[bias])
        return values


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if isinstance(weight, FactoredWeight):
        return weight.times(inputs) + bias[:, None]
    return torch.baddbmm(bias[:, None], inputs, weight.mT)


def is_differentiated(value: Tensor) -> bool:
    """Return whether a derivative passes through a tensor, in reverse mode or in forward mode."""
    if torch.is_grad_enabled() and value.requires_grad:
        return True
    return forward_ad.unpack_dual(value).tangent is not None
