"""Encode values as tensors and built-in containers, which load with `weights_only=True`."""

import random
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

SCALARS = (type(None), bool, int, float, str, bytes)
SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


class Unsavable(TypeError):
    """Raised for a value of a type that the codec cannot encode."""


class Codec:
    """Encodes a scalar as itself, and anything else as a tuple that starts with its kind.

    Args:
        device: The training device. A tensor that was on the encoding codec's type of device is
            decoded onto the decoding codec's device. Other tensors are decoded onto the CPU.
        shared: Tensors that are saved elsewhere. An alias of one is encoded as its index, and is
            decoded as an alias again.
    """

    def __init__(self, device: torch.device, shared: Sequence[Tensor] = ()) -> None:
        self.device = device
        self.shared = shared
        #: How many tensors and arrays have been encoded.
        self.arrays = 0

    def encode(self, value: Any) -> Any:
        """Return `value` in a form that a checkpoint can hold, or raise Unsavable."""
        kind = type(value)
        if kind in SCALARS:
            return value
        if kind in SEQUENCES.values():
            return kind.__name__, [self.encode(entry) for entry in value]
        if kind is dict:
            return "dict", self.encode(list(value.items()))
        if kind is deque:
            return "deque", self.encode(list(value)), value.maxlen
        if isinstance(value, Tensor):
            return self._encode_tensor(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            self.arrays += 1
            return "array", torch.from_numpy(np.array(value)), isinstance(value, np.generic)
        if kind is torch.Generator:
            return "torch_rng", self.encode(value.get_state()), str(value.device)
        if kind is np.random.Generator:
            return "numpy_rng", self.encode(value.bit_generator.state)
        if kind is random.Random:
            return "python_rng", self.encode(value.getstate())
        raise Unsavable(kind.__name__)

    def _encode_tensor(self, value: Tensor) -> tuple[Any, ...]:
        self.arrays += 1
        if value.layout == torch.strided:
            for index, other in enumerate(self.shared):
                if value.device == other.device and value.is_set_to(other):
                    return "shared", index
        on_device = value.device.type == self.device.type
        return "tensor", value.detach(), value.requires_grad, on_device

    def decode(self, saved: Any) -> Any:
        """Rebuild the value that `encode` turned into `saved`."""
        match saved:
            case ("list" | "tuple" | "set" as kind, entries):
                return SEQUENCES[kind](map(self.decode, entries))
            case ("dict", items):
                return dict(self.decode(items))
            case ("deque", entries, length):
                return deque(self.decode(entries), length)
            case ("shared", index):
                return self.shared[index]
            case ("tensor", value, requires_grad, on_device):
                moved = value.to(self.device if on_device else "cpu", copy=True)
                return moved.requires_grad_(requires_grad)
            case ("array", value, scalar):
                return value.cpu().numpy()[()] if scalar else value.cpu().numpy().copy()
            case ("torch_rng", state, device):
                return torch.Generator(device).set_state(self.decode(state).cpu())
            case ("numpy_rng", state):
                bit_generator = getattr(np.random, self.decode(state)["bit_generator"])()
                bit_generator.state = self.decode(state)
                return np.random.Generator(bit_generator)
            case ("python_rng", state):
                generator = random.Random()
                generator.setstate(self.decode(state))
                return generator
        return saved
