"""The data of the comparison on CIFAR-10N in docs/deep-networks.md.

The folder holds two files:

images.zip   The first 7000 training images of CIFAR-10, as JPEG.
labels.csv   A row for each image, with the columns file, clean and worse.
"""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import bistable


def sets(folder: str) -> bistable.Sets:
    """Return 5000 images with the `worse` labels, and 600 and 1400 others with the clean ones."""
    table = pd.read_csv(Path(folder, "labels.csv"), nrows=7000)
    with zipfile.ZipFile(Path(folder, "images.zip")) as archive:
        pixels = np.stack([np.asarray(Image.open(archive.open(name))) for name in table["file"]])
    images = (torch.from_numpy(pixels).movedim(-1, 1) / 255 - 0.5) / 0.25
    classes = sorted(set(table["clean"]))

    def part(labels: str, rows: slice) -> TensorDataset:
        return TensorDataset(images[rows], torch.tensor([*map(classes.index, table[labels][rows])]))

    train = part("worse", slice(5000))
    return bistable.Sets(train, part("clean", slice(5000, 5600)), part("clean", slice(5600, None)))
