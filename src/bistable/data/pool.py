"""The samples that all replicas share, held once."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.threads import share_cores
from bistable.data.cuda import make_exact, upload
from bistable.data.duplicates import row_key
from bistable.data.items import Items
from bistable.data.samples import Samples
from bistable.data.scaling import Scale

# Inputs are sparse if less than this fraction of them is not zero. MNIST has 19%.
SPARSE_BELOW = 0.3
# How many numbers a pass over all inputs holds in memory at a time.
PIECE = 2**22


def as_floats(inputs: Tensor, dtype: torch.dtype, statistics: Scale | None = None) -> Tensor:
    """Return the inputs as `dtype`. Bytes are pixels, and are divided by 255.

    Pixels are then normalised by the `statistics`, if given: each channel's "mean" and "scale".
    """
    if inputs.dtype != torch.uint8:
        return inputs.to(dtype)
    pixels = inputs.to(dtype).div_(255)
    if statistics is None:
        return pixels
    both = torch.tensor([statistics["mean"], statistics["scale"]], dtype=dtype)
    mean, scale = upload(both, pixels.device)[..., None, None]
    return pixels.sub_(mean).div_(scale)


def is_in_memory(inputs: Any) -> bool:
    """Return whether the inputs are an array in memory, and not on disk or in a `Dataset`."""
    return isinstance(inputs, np.ndarray) and not isinstance(inputs, np.memmap)


def pieces(inputs: Any) -> Iterator[np.ndarray]:
    """Yield all rows in order, a few at a time."""
    size = max(1, PIECE // max(1, math.prod(inputs.shape[1:])))
    return (np.asarray(inputs[start : start + size]) for start in range(0, len(inputs), size))


def row_keys(inputs: Any) -> list[bytes]:
    """Return the hash of each row, reading a few rows at a time."""
    return [row_key(row) for piece in pieces(inputs) for row in piece]


def _rows_of(array: Any, rows: np.ndarray) -> np.ndarray:
    """Return `array[rows]`, reading each row once and in order, as suits an array on disk."""
    distinct, inverse = np.unique(rows, return_inverse=True)
    return np.asarray(array[distinct])[inverse]


def _is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def _tensor(array: np.ndarray) -> Tensor:
    """Return the array as a tensor. Wide unsigned integers become int64, which PyTorch supports."""
    wide = array.dtype.kind == "u" and array.itemsize > 1
    return torch.from_numpy(np.require(array, np.int64 if wide else None, ["C", "W"]))


class Pool:
    """The inputs and fields of all samples, from which batches read their rows.

    An array in memory is moved to the device once. Other inputs are read one batch at a time.

    Args:
        given: `Samples`, or an array of features.
        dtype: The type of the floats in a batch.
        device: The device of a batch's tensors.
        max_norm: Longer samples are shrunk to this length, unless it is None.
    """

    def __init__(
        self, given: Any, dtype: torch.dtype, device: torch.device, max_norm: float | None
    ) -> None:
        samples = given if isinstance(given, Samples) else Samples(given, np.zeros(0))
        inputs, self.fields, self.aliases = samples.inputs, samples.fields, samples.aliases
        self.dtype, self.device, self.max_norm = dtype, device, max_norm
        #: Whether a reader has put all rows that belong together into documents, duplicates too.
        self.documents_suffice = "document" in samples.encoding
        #: The statistics by which pixels are normalised when they are read, if any.
        self.statistics: Scale | None = samples.encoding.get("pixels")
        #: Whether the inputs are features, which become floats, and not whole numbers like tokens.
        self.features = samples.has_features
        if max_norm and not self.features:
            raise InputError("The inputs are whole numbers that stay so. Set data.max_norm=null.")
        self.on_cpu = device.type == "cpu"
        if device.type == "cuda":
            make_exact()
        share_cores()  # here, since all training and predicting starts with a pool
        #: Whether the inputs come from a `Dataset`, whose transforms may depend on a seed.
        self.transforms = isinstance(inputs, Items)
        self.inputs = self._bounded(inputs).to(device) if is_in_memory(inputs) else inputs

    def _bounded(self, inputs: np.ndarray) -> Tensor:
        """Return the inputs as a tensor on the CPU, with their norms bounded."""
        tensor = _tensor(inputs)
        if self.max_norm is not None:
            tensor = as_floats(tensor, self.dtype, self.statistics).renorm(2, 0, self.max_norm)
        return tensor

    def _placed(self, inputs: np.ndarray) -> Tensor:
        """Return a batch's inputs as a tensor on the device, with their norms bounded."""
        return upload(self._bounded(inputs), self.device)

    def read(self, rows: np.ndarray, seeds: np.ndarray | None = None) -> dict[str, Tensor]:
        """Return the inputs and fields of these rows by name, each shaped (*rows.shape, ...).

        `seeds` has the shape of `rows`, and seeds each sample's random transforms.
        """
        flat, fields = rows.ravel(), {}
        if isinstance(self.inputs, Tensor):
            inputs = self.inputs.index_select(0, upload(torch.from_numpy(flat), self.device))
        elif self.transforms:
            fields = self.inputs.read(flat, seeds)
            inputs = self._placed(fields.pop("inputs"))
        else:
            inputs = self._placed(_rows_of(self.inputs, flat))
        fields |= {name: _rows_of(array, flat) for name, array in self.fields.items()}
        if self.features:
            inputs = as_floats(inputs, self.dtype, self.statistics)
        tensors = {"inputs": inputs}
        for name, array in fields.items():
            dtype = self.dtype if _is_float(array) else None
            tensors[name] = upload(_tensor(array), self.device, dtype)
        return {name: value.unflatten(0, rows.shape) for name, value in tensors.items()}

    def gather(self, rows: np.ndarray) -> Tensor:
        """Return the inputs of these rows, without the other fields."""
        return self.read(rows)["inputs"]

    @cached_property
    def sparse(self) -> bool:
        """Whether the inputs are mostly zeros, judging by the first hundred."""
        first = self.gather(np.arange(min(len(self.inputs), 100)))
        return bool(first.ne(0).double().mean() < SPARSE_BELOW)

    @cached_property
    def largest_norm(self) -> float:
        """The largest Euclidean norm of any sample's inputs."""
        is_tensor = isinstance(self.inputs, Tensor)
        parts = self.inputs.split(4096) if is_tensor else map(self._placed, pieces(self.inputs))
        floats = (as_floats(part, torch.float64, self.statistics) for part in parts)
        return max(part.flatten(1).norm(dim=1).max().item() for part in floats)
