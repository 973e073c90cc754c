"""Random crops and flips of whole batches of images, as He et al. (2016) train on CIFAR-10."""

import numpy as np
import torch
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.randomness import scrambled
from bistable.data.cuda import upload
from bistable.data.samples import Samples

# The padding as a fraction of an image's side. It is 4 pixels for a side of 32.
PADDING = 1 / 8
# Images have at most this many channels of colour.
MOST_COLOURS = 4


def augmented(images: Tensor, seeds: np.ndarray) -> Tensor:
    """Return a random crop of each padded image. About half of them are flipped left to right.

    Args:
        images: The images, shaped (lists, samples, channels, height, width).
        seeds: A whole number for each image, (lists, samples), which decides its crop and its flip.
    """
    above, beside = (max(1, round(PADDING * side)) for side in images.shape[-2:])
    choices = 2 * above + 1, 2 * beside + 1, 2
    numbers = scrambled(seeds.ravel()) % np.prod(choices)
    drawn = torch.from_numpy(np.stack(np.unravel_index(numbers, choices)))
    down, right, flipped = upload(drawn, images.device)
    crops = pad_and_crop(images.flatten(0, 1), (above, beside), down, right)
    crops = torch.where(flipped.bool()[:, None, None, None], crops.flip(-1), crops)
    return crops.reshape(images.shape)


def pad_and_crop(images: Tensor, padding: tuple[int, int], down: Tensor, right: Tensor) -> Tensor:
    """Pad the images with zeros, and return a window of the original size from each.

    Args:
        images: The images, shaped (samples, ..., height, width).
        padding: The pixels to add above and below, and those to add on the left and the right.
        down: The first row of each window in its padded image, shaped (samples,).
        right: The first column of each window, likewise.
    """
    height, width = images.shape[-2:]
    above, beside = padding
    padded = torch.nn.functional.pad(images, [beside, beside, above, above])
    windows = padded.unfold(-2, height, 1).unfold(-2, width, 1)
    return windows[torch.arange(len(images), device=images.device), ..., down, right, :, :]


def require_images(samples: Samples) -> None:
    """Raise InputError unless the inputs are images that may be cropped and flipped."""
    shape = tuple(samples.inputs.shape[1:])
    has_channels_last = len(shape) == 3 and shape[2] <= MOST_COLOURS < shape[0]
    if len(shape) != 3 or has_channels_last or not samples.has_features:
        raise InputError(
            "data.augment crops and flips images, shaped (channels, height, width), and these "
            f"samples have the shape {shape}. Reshape them, or set data.augment=false."
        )
    for name, array in {"targets": samples.targets, **samples.fields}.items():
        if array.shape[1:][-2:] == shape[1:]:
            raise InputError(
                f"data.augment would move the images, but not their {name!r}, which has an entry "
                "for each pixel. Set data.augment=false."
            )
