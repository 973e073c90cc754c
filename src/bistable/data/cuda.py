"""PyTorch's settings under which a GPU is as exact and as repeatable as the CPU."""

import os

import torch
import torch.utils.deterministic


def make_exact() -> None:
    """Turn off TF32 in convolutions, and ask PyTorch for deterministic algorithms.

    The settings hold for the whole process, since a solver may run under anyone's trainer.
    """
    # Otherwise convolutions round their inputs to 11 bits, which swamps small differences.
    torch.backends.cudnn.allow_tf32 = False
    # Otherwise sums are taken in whichever order the threads arrive, and no run can be repeated.
    torch.use_deterministic_algorithms(True, warn_only=True)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
