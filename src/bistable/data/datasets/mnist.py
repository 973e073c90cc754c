"""MNIST and Fashion-MNIST. Splits come from the training file, except in `mnist_with_test`."""

import gzip
import math
import zlib
from dataclasses import replace
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from pydantic import PositiveInt, validate_call

from bistable.core.errors import InputError
from bistable.data.datasets.download import downloading, locked
from bistable.data.samples import Role, Samples

DIGITS = tuple("0123456789")
CLOTHES = "top trousers pullover dress coat sandal shirt sneaker bag boot"
IMAGES, LABELS = "images-idx3-ubyte", "labels-idx1-ubyte"
# A file may claim at most this size, which is twenty times that of the official images.
MAX_BYTES = 2**30


@validate_call
def mnist10k(channels: PositiveInt = 1) -> Samples:
    """Return the first 10,000 training images of MNIST, which ship with the package.

    Args:
        channels: How often the grey channel is repeated. Use 3 for a model of colour images.
    """
    return _samples(*_bundled(), DIGITS, channels)


@cache
def _bundled() -> tuple[np.ndarray, np.ndarray]:
    """Return the bundled images and labels, which all jobs of a process unpack only once."""
    try:
        with as_file(files(__package__) / "mnist10k.npz") as path, np.load(path) as archive:
            return archive["images"], archive["labels"]
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"The bundled digits are damaged ({error}). Reinstall bistable.") from None


@validate_call
def mnist(root: Path, channels: PositiveInt = 1) -> Samples:
    """Return the 60,000 training images of MNIST.

    Args:
        root: The folder that holds the files, or to which they are downloaded.
        channels: How often the grey channel is repeated.
    """
    return _samples(*read_official(root, "MNIST"), DIGITS, channels)


@validate_call
def mnist_with_test(root: Path, channels: PositiveInt = 1) -> Samples:
    """Return MNIST with its official test set. The last sixth of the training file validates.

    Args:
        root: The folder that holds the files, or to which they are downloaded.
        channels: How often the grey channel is repeated.
    """
    train, test = read_official(root, "MNIST"), read_official(root, "MNIST", "t10k")
    images, labels = map(np.concatenate, zip(train, test, strict=True))
    size = len(train[1])
    roles = np.repeat(list(Role), [size - size // 6, size // 6, len(test[1])])
    return replace(_samples(images, labels, DIGITS, channels), roles=roles)


@validate_call
def fashion_mnist(root: Path, channels: PositiveInt = 1) -> Samples:
    """Return the 60,000 training images of Fashion-MNIST.

    Args:
        root: The folder that holds the files, or to which they are downloaded.
        channels: How often the grey channel is repeated.
    """
    return _samples(*read_official(root, "FashionMNIST"), tuple(CLOTHES.split()), channels)


def _samples(
    images: np.ndarray, labels: np.ndarray, classes: tuple[str, ...], channels: int
) -> Samples:
    inputs = np.stack([images] * channels, axis=1)
    return Samples(inputs, labels.astype(np.int64), classes, benchmark=True)


def read_official(root: Path, name: str, part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels in `root/name/raw` or in `root`, downloading them if absent.

    `name` is the data set's class in torchvision, and `part` is "train" or "t10k".
    """
    root = root.expanduser()
    paths = _find(root / name / "raw", part) or _find(root, part) or _download(root, name, part)
    images, labels = _read_idx(paths[0], axes=3), _read_idx(paths[1], axes=1)
    if len(images) != len(labels) or labels.max(initial=0) > 9:
        raise _damaged(paths[1], f"it does not hold a label from 0 to 9 for {len(images)} images")
    return images, labels


def _find(folder: Path, part: str) -> list[Path]:
    """Return the paths of the images and the labels, gzipped or not, or [] if one is missing."""
    forms = [[folder / f"{part}-{stem}{end}" for end in (".gz", "")] for stem in (IMAGES, LABELS)]
    present = [[path for path in paths if path.is_file()] for paths in forms]
    return [paths[0] for paths in present] if all(present) else []


def _download(root: Path, name: str, part: str) -> list[Path]:
    """Download the data set, unless another job just has, and return the paths of `part`."""
    import torchvision

    folder = root / name / "raw"
    cure = (
        f"Put {part}-{IMAGES}.gz and {part}-{LABELS}.gz there, point data.root at them, "
        "or use data=mnist10k."
    )
    with locked(folder):
        if paths := _find(folder, part):
            return paths
        with downloading(name, folder, cure) as scratch:
            getattr(torchvision.datasets, name)(scratch, download=True)
            for downloaded_part in ("train", "t10k"):
                for path in _find(scratch / name / "raw", downloaded_part):
                    path.replace(folder / path.name)
    return _find(folder, part)


def _read_idx(path: Path, axes: int) -> np.ndarray:
    """Read an IDX file of bytes with so many axes, gzipped or not.

    torchvision's reader opens no gzipped file, and its data set also demands the test files.
    """
    try:
        with path.open("rb") as file:
            packed = file.read(2) == b"\x1f\x8b"  # browsers unpack a download and keep its name
        with gzip.open(path) if packed else path.open("rb") as file:
            magic, *shape = np.frombuffer(file.read(4 + 4 * axes), ">u4", 1 + axes).tolist()
            if magic != 0x800 + axes or math.prod(shape) > MAX_BYTES:
                raise ValueError("it is not an IDX file of at most 1 GiB")
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise _damaged(path, str(error)) from None


def _damaged(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is damaged: {reason}. Delete it, and it will be downloaded again.")
