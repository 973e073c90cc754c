"""The residual networks that He et al. (2016, section 4.2) train on CIFAR-10."""

from collections.abc import Sequence

from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from bistable.core.errors import InputError
from bistable.core.settings import STRICT


class ResNet(nn.Sequential):
    """A convolution, three stages of residual blocks, global average pooling and a linear head.

    The second and the third stage each halve the height and the width, and double the channels.
    The shortcuts have no parameters. On CIFAR-10, ResNet-20 has 0.27 million parameters, and
    ResNet-32 has 0.46 million.

    Args:
        input_shape: The shape of one image, (channels, height, width), of any size.
        num_classes: The number of outputs.
        depth: The number of layers with weights. It is 6n + 2 for n blocks in each stage.
        width: The number of channels in the first stage.
    """

    tested = True  # the package's tests cover it, so a job skips the checks of a user's model

    @validate_call(config=STRICT)
    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        depth: PositiveInt = 20,
        width: PositiveInt = 16,
    ) -> None:
        if len(input_shape) != 3:
            raise ValueError("it takes images, shaped (channels, height, width)")
        blocks, remainder = divmod(depth - 2, 6)
        if blocks < 1 or remainder:
            raise InputError(
                f"model.depth={depth}, but a ResNet has 6n + 2 layers. Take 8, 14, 20, 32, 44, "
                "56, 110 or another such number."
            )
        super().__init__()
        self.add_module("convolution", _convolution(input_shape[0], width))
        self.add_module("norm", nn.BatchNorm2d(width))
        self.add_module("activation", nn.ReLU())
        for stage in range(3):
            channels = width * 2**stage
            first = Block(channels, downsamples=stage > 0)
            others = [Block(channels) for _ in range(blocks - 1)]
            self.add_module(f"stage{stage}", nn.Sequential(first, *others))
        self.add_module("pool", nn.AdaptiveAvgPool2d(1))
        self.add_module("flatten", nn.Flatten())
        self.add_module("head", nn.Linear(4 * width, num_classes))

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.device.type == "cpu":
            # Convolutions are faster with channels last. `vmap` refuses `memory_format=`.
            inputs = inputs.movedim(1, -1).contiguous().movedim(-1, 1)
        outputs: Tensor = super().forward(inputs)
        return outputs


class Block(nn.Module):
    """Two convolutions with batch normalization, and a shortcut around them.

    Args:
        channels: The number of output channels.
        downsamples: Whether the input has half as many channels, and twice the height and width.
            The shortcut then takes every other pixel, and fills the new channels with zeros.
    """

    def __init__(self, channels: int, downsamples: bool = False) -> None:
        super().__init__()
        self.downsamples = downsamples
        stride = 2 if downsamples else 1
        self.convolution0 = _convolution(channels // stride, channels, stride)
        self.norm0 = nn.BatchNorm2d(channels)
        self.convolution1 = _convolution(channels, channels)
        self.norm1 = nn.BatchNorm2d(channels)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.norm0(self.convolution0(inputs)).relu()
        residual: Tensor = self.norm1(self.convolution1(hidden))
        shortcut = inputs
        if self.downsamples:
            shortcut = nn.functional.pad(inputs[..., ::2, ::2], (0, 0, 0, 0, 0, inputs.shape[1]))
        return (residual + shortcut).relu()


def _convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Conv2d:
    """Return a 3 × 3 convolution with He's initialisation. The normalization adds the bias."""
    layer = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer
