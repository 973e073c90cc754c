"""Count the memory that tensors take, exactly and on any device."""

import math
import weakref
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class PeakMemory(TorchDispatchMode):
    """While entered, `peak` is the most bytes held at once by tensors created inside.

    Raises `MemoryError` once that passes `limit`.
    """

    def __init__(self, limit: float = math.inf) -> None:
        super().__init__()
        self.limit, self.peak, self._held = limit, 0, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        known = set(_storages((args, kwargs)))
        for address, storage in _storages(result).items():
            if address not in known:
                self._held += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak = max(self.peak, self._held)
        if self._held > self.limit:
            self.limit = math.inf
            raise MemoryError
        return result

    def _release(self, size: int) -> None:
        self._held -= size


def _storages(tree: Any) -> dict[int, torch.UntypedStorage]:
    tensors = (
        v for v in tree_leaves(tree) if type(v) is torch.Tensor or isinstance(v, torch.nn.Parameter)
    )
    dense = (
        v.untyped_storage() for v in tensors if v.layout == torch.strided and not v._is_zerotensor()
    )
    return {storage.data_ptr(): storage for storage in dense}


def available_bytes(device: torch.device) -> int:
    """Free memory, within the limit of this process's container or batch job if it has one."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limits = [int(psutil.virtual_memory().available)]
    try:
        group = Path(Path("/proc/self/cgroup").read_text().split("0::")[-1].strip())
        files = (Path(f"/sys/fs/cgroup{folder}/memory.max") for folder in (group, *group.parents))
        texts = [file.read_text().strip() for file in files if file.exists()]
    except OSError:
        texts = []
    return min(limits + [int(text) for text in texts if text.isdigit()])
