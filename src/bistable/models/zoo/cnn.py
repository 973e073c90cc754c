"""A small convolutional network, which is also the pattern for a model of your own."""

from collections.abc import Sequence

from torch import nn


class CNN(nn.Sequential):
    """Strided convolutions with batch normalization, then dropout and a linear head.

    Args:
        input_shape: The shape of one image, (channels, height, width).
        num_classes: The number of outputs.
        channels: The output channels of each convolution. Each halves the height and the width.
        dropout: The probability of dropout before the head.
    """

    tested = True  # the package's tests cover it, so a job skips the checks of a user's model

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        channels: Sequence[int] = (8, 16),
        dropout: float = 0.1,
    ) -> None:
        if len(input_shape) != 3:
            raise ValueError("it takes images, shaped (channels, height, width)")
        depth, height, width = input_shape
        layers: list[nn.Module] = []
        for count in channels:
            convolution = nn.Conv2d(depth, count, 3, stride=2, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(count), nn.ELU()]
            depth, height, width = count, (height + 1) // 2, (width + 1) // 2
        head = nn.Linear(depth * height * width, num_classes)
        super().__init__(*layers, nn.Flatten(), nn.Dropout(dropout), head)
