"""Checking a language model before it trains: whether a batch fits, and whether it is causal."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel

#: From token ids (windows, tokens) to logits (windows, tokens, vocabulary).
Predict = Callable[[Tensor], Tensor]
# A window's memory is extrapolated from windows of one, two and three times so many tokens.
TRIAL_TOKENS = 128


def bytes_to_train(predict: Predict, ids: Tensor) -> int:
    """Estimate the bytes that a gradient on the window `ids` (1, tokens) needs.

    Only short prefixes of the window are run. The size of each tensor that autograd saves is fitted
    by a parabola in the length, since attention is quadratic. The result is 0 for a short window,
    and for a model that cannot be measured so.
    """
    window, lengths = ids.shape[1], [TRIAL_TOKENS * n for n in (1, 2, 3)]
    if window <= lengths[-1]:
        return 0
    # A model may take one length alone, or save more tensors for a longer window.
    with suppress(Exception):
        saved = np.array([_saved_bytes(predict, ids[:, :length]) for length in lengths])
        square, linear, _weights = np.polyfit(lengths, saved, 2)
        sizes = square * window**2 + linear * window
        return int(sizes.sum() + 2 * sizes.max())  # the backward pass holds two more of the largest
    return 0


@torch.enable_grad()
def _saved_bytes(predict: Predict, ids: Tensor) -> list[int]:
    """Return the size of each block of memory that autograd saves, in the order of saving."""
    blocks = {}

    def record(value: Tensor) -> Tensor:
        storage = value.untyped_storage()
        blocks[storage.data_ptr()] = storage
        return value.detach()

    with saved_tensors_hooks(record, lambda value: value), sdpa_kernel(SDPBackend.MATH):
        predict(ids).log_softmax(dim=-1)
    return [storage.nbytes() for storage in blocks.values()]


@torch.no_grad()
def sees_later_tokens(predict: Predict, ids: Tensor, vocabulary: int) -> bool:
    """Return whether the logits at some place of this window change with the tokens after it."""
    window, logits = ids.shape[1], predict(ids)
    tolerance = 100 * torch.finfo(logits.dtype).eps * logits.nan_to_num(0, 0, 0).abs().max()
    # A model that mixes tokens only within blocks passes at a block's edge, so two cuts are close.
    for cut in {1, window // 2, window // 2 + 1, window - 1} - {0, window}:
        other = torch.cat([ids[:, :cut], (ids[:, cut:] + 1) % vocabulary], dim=1)
        if (predict(other) - logits)[:, :cut].nan_to_num(0, 0, 0).abs().max() > tolerance:
            return True
    return False
