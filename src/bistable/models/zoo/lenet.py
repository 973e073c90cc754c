"""LeNet-5 (LeCun et al., 1998), with ReLU and max pooling, as it is trained today."""

from collections.abc import Sequence

from torch import nn

# The side of the images that the network was designed for, and the smallest that it can take.
FULL_SIDE, SMALLEST_SIDE = 32, 12


class LeNet(nn.Sequential):
    """Two 5 × 5 convolutions with 6 and 16 channels, then hidden layers of 120 and 84 units.

    Images smaller than 32 × 32 are padded by two pixels, which brings MNIST's to that size.

    Args:
        input_shape: The shape of one image, (channels, height, width). Its sides have at least 12
            pixels.
        num_classes: The number of outputs.
    """

    tested = True  # the package's tests cover it, so a job skips the checks of a user's model

    def __init__(self, input_shape: Sequence[int], num_classes: int) -> None:
        if len(input_shape) != 3 or min(input_shape[1:]) < SMALLEST_SIDE:
            raise ValueError(
                "it takes images, shaped (channels, height, width), with sides of at least "
                f"{SMALLEST_SIDE} pixels"
            )
        channels, *sides = input_shape
        padding = 2 if min(sides) < FULL_SIDE else 0
        # Each convolution takes four pixels off a side, and each pooling halves it.
        height, width = (((side + 2 * padding - 4) // 2 - 4) // 2 for side in sides)
        super().__init__()
        layers = {
            "convolution0": nn.Conv2d(channels, 6, 5, padding=padding),
            "activation0": nn.ReLU(),
            "pool0": nn.MaxPool2d(2),
            "convolution1": nn.Conv2d(6, 16, 5),
            "activation1": nn.ReLU(),
            "pool1": nn.MaxPool2d(2),
            "flatten": nn.Flatten(),
            "linear0": nn.Linear(16 * height * width, 120),
            "activation2": nn.ReLU(),
            "linear1": nn.Linear(120, 84),
            "activation3": nn.ReLU(),
            "head": nn.Linear(84, num_classes),
        }
        for name, layer in layers.items():
            self.add_module(name, layer)
