"""The multilayer perceptron, and the linear model as its shallowest case."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn

from bistable.core.constructors import RecordsArguments
from bistable.core.errors import InputError
from bistable.core.settings import STRICT
from bistable.data.augmentation import pad_and_crop

ACTIVATIONS = {"elu": nn.ELU, "relu": nn.ReLU, "tanh": nn.Tanh}


class MLP(RecordsArguments, nn.Sequential):
    """A multilayer perceptron on the flattened inputs.

    Args:
        input_shape: The shape of one sample.
        num_classes: The number of outputs.
        hidden: The width of each hidden layer, or of the only one. Empty gives a linear model.
        activation: The activation after each hidden layer.
        init_scale: A factor on PyTorch's initial weights and biases of the linear layers.
        dropout: The probability of dropout after each activation.
        batch_norm: Whether to add batch normalization before each activation.
        shift: In training, move each image at random by up to so many pixels along both axes.
    """

    tested = True  # the package's tests cover it, so a job skips the checks of a user's model

    @validate_call(config=STRICT)
    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        hidden: Sequence[PositiveInt] | PositiveInt = (256,),
        activation: Literal["elu", "relu", "tanh"] = "elu",
        init_scale: NonNegativeFloat = 1.0,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        batch_norm: bool = False,
        shift: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        if shift and len(input_shape) < 2:
            raise ValueError("model.shift moves images, and these samples are not images")
        is_set = {"activation": activation != "elu", "dropout": dropout, "batch_norm": batch_norm}
        ineffective = [f"model.{key}" for key, value in is_set.items() if value]
        if ineffective and not hidden:
            raise InputError(
                f"{' and '.join(ineffective)} would have no effect, since the model has no hidden "
                "layer. Give it one, as in model.hidden=[256], or leave that out."
            )
        self.activation = activation
        #: Whether the model has nothing but linear layers and activations.
        self.plain = not (dropout or batch_norm or shift)
        hidden_widths = [hidden] if isinstance(hidden, int) else hidden
        widths = [math.prod(input_shape), *hidden_widths]
        self.add_module("shift", RandomShift(shift) if shift else nn.Identity())
        self.add_module("flatten", nn.Flatten())
        for i, width in enumerate(widths[1:]):
            self.add_module(f"linear{i}", nn.Linear(widths[i], width))
            if batch_norm:
                self.add_module(f"norm{i}", nn.BatchNorm1d(width))
            self.add_module(f"activation{i}", ACTIVATIONS[activation]())
            if dropout:
                self.add_module(f"dropout{i}", nn.Dropout(dropout))
        self.add_module("head", nn.Linear(widths[-1], num_classes))
        self.linears = [name for name, m in self.named_children() if isinstance(m, nn.Linear)]
        with torch.no_grad():
            for name in self.linears:
                for parameter in self.get_submodule(name).parameters():
                    parameter.mul_(init_scale)


class RandomShift(nn.Module):
    """Data augmentation: in training, move each image by up to `pixels` along both axes."""

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.pixels = pixels

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return images
        down, right = torch.randint(2 * self.pixels + 1, (2, len(images)), device=images.device)
        return pad_and_crop(images, (self.pixels, self.pixels), down, right)
