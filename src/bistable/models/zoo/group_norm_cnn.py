"""A convolutional network in which no sample affects another, as few-shot tasks need it."""

from collections.abc import Sequence

from pydantic import PositiveInt, validate_call
from torch import Tensor, nn


class GroupNormCNN(nn.Sequential):
    """Strided convolutions, each normalized over all its channels, and then a linear layer.

    Args:
        input_shape: The shape of one image, (channels, height, width).
        num_classes: The number of outputs.
        channels: The output channels of each convolution. Each halves the height and the width.
    """

    @validate_call
    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        channels: Sequence[PositiveInt] = (32, 32, 32),
    ) -> None:
        if len(input_shape) != 3:
            raise ValueError("it takes images, and model=mlp takes any samples")
        super().__init__()
        depth, height, width = input_shape
        for i, count in enumerate(channels):
            self.add_module(f"convolution{i}", nn.Conv2d(depth, count, 3, stride=2, padding=1))
            self.add_module(f"norm{i}", nn.GroupNorm(1, count))
            self.add_module(f"activation{i}", nn.ReLU())
            depth, height, width = count, (height + 1) // 2, (width + 1) // 2
        self.add_module("flatten", nn.Flatten())
        self.add_module("head", nn.Linear(depth * height * width, num_classes))

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of `images`, which are shaped (samples, channels, height, width)."""
        # With the channels last in memory, convolutions take half the time on a CPU.
        last = images.movedim(1, -1)
        logits: Tensor = super().forward(last.flatten().view(last.shape).movedim(-1, 1))
        return logits
