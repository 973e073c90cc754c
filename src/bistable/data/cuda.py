"""Making a GPU as exact and as repeatable as the CPU, and sending it data without waiting."""

import os

import torch
import torch.utils.deterministic
from torch import Tensor


def make_exact() -> None:
    """Turn off TF32, and ask PyTorch for deterministic algorithms.

    The settings hold for the whole process, since a solver may run under anyone's trainer.
    """
    # TF32 rounds the factors of a product to 11 bits, which swamps small differences.
    if hasattr(torch.backends, "fp32_precision"):  # from PyTorch 2.9 on, cuDNN inherits this
        torch.backends.fp32_precision = "none"
        torch.backends.cudnn.fp32_precision = "none"
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    # Otherwise sums are taken in whichever order the threads arrive, and no run can be repeated.
    torch.use_deterministic_algorithms(True, warn_only=True)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def upload(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return a CPU tensor on `device`, without waiting for the work that a GPU has yet to do.

    A GPU reads the values later, from a copy in pinned memory, so the caller may change or drop the
    tensor at once. PyTorch reuses that memory only after it has been read, and never gives it back.
    So upload batches in this way, and not whole data sets.
    """
    if dtype is not None and tensor.dtype != dtype:
        tensor = tensor.to(dtype)
    if device.type == "cpu":
        return tensor
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)
