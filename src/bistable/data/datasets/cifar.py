"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), which torchvision downloads and reads."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import validate_call

from bistable.core.errors import InputError
from bistable.data.datasets.download import downloading, locked
from bistable.data.samples import Role, Samples

# The mean and the standard deviation of each channel of the training images, for pixels in [0, 1].
STATISTICS = {
    "CIFAR10": {"mean": [0.4914, 0.4822, 0.4465], "scale": [0.2470, 0.2435, 0.2616]},
    "CIFAR100": {"mean": [0.5071, 0.4865, 0.4409], "scale": [0.2673, 0.2564, 0.2762]},
}


@validate_call
def cifar10(root: Path) -> Samples:
    """Return CIFAR-10: 50,000 images to train and validate on, and the 10,000 test images.

    The images are held as bytes. A batch has them normalised by each channel's statistics.

    Args:
        root: The folder that holds `cifar-10-batches-py`, or to which that is downloaded.
    """
    return _read("CIFAR10", root.expanduser())


@validate_call
def cifar100(root: Path) -> Samples:
    """Return CIFAR-100 with its hundred fine classes, in the same form as `cifar10`.

    Args:
        root: The folder that holds `cifar-100-python`, or to which that is downloaded.
    """
    return _read("CIFAR100", root.expanduser())


def _read(name: str, root: Path) -> Samples:
    """Return the samples of the data set whose class in torchvision has this name."""
    import torchvision

    dataset = getattr(torchvision.datasets, name)
    folder = root / dataset.base_folder
    if not folder.exists():
        _download(dataset, root)
    try:
        # The files are pickles. torchvision opens them only if they have the official checksums.
        train, test = dataset(root, train=True), dataset(root, train=False)
    except (RuntimeError, OSError):
        raise InputError(
            f"{folder} is damaged: a file is missing, unreadable or not the official one. Delete "
            "the folder, and it will be downloaded again."
        ) from None
    return Samples(
        np.concatenate([part.data.transpose(0, 3, 1, 2) for part in (train, test)]),
        np.array(train.targets + test.targets, np.int64),
        tuple(train.classes),
        roles=np.repeat([Role.TRAIN, Role.TEST], [len(train), len(test)]),
        encoding={"pixels": STATISTICS[name]},
        benchmark=True,
    )


def _download(dataset: Any, root: Path) -> None:
    """Download and unpack the files of a torchvision class, unless another job just has."""
    folder = root / dataset.base_folder
    cure = f"Unpack {dataset.url} there, or point data.root at a folder that holds {folder.name}."
    with locked(root):
        if not folder.exists():
            with downloading(dataset.__name__, root, cure) as scratch:
                dataset(scratch, train=False, download=True)
                (scratch / folder.name).replace(folder)
