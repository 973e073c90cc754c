"""The low-rank hypergradient in PyTorch, for all replicas at once and on any device.

U holds the inputs, one sample in each row, and W is the first layer. A step with weight decay
multiplies the weights by ρ = 1 − η · decay. `heads.py` explains the other letters.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.cuda import upload
from bistable.data.matrices import Matrices, stretch
from bistable.hypergradients.base import InnerSteps
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.fastpath.lowrank.deferred import Deferred, Layer, gram
from bistable.plugins.fastpath.lowrank.heads import HiddenHead, LinearHead

Head = LinearHead | HiddenHead
# By default, a block has as many samples as the first layer is wide, within these limits.
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 32, 256


class Block(NamedTuple):
    """Consecutive inner steps, between which the first layer is not formed.

    Attributes:
        U: The inputs of all steps.
        gram: U Uᵀ, or None if there is only one step.
        rhos: The factor ρ of each step.
    """

    U: Matrices
    gram: Tensor | None
    rhos: list[float]


def hypergradient(
    network: StackedMLP,
    logits: Tensor,
    y: Params,
    inner: InnerSteps,
    outer: Batch,
    block_rows: int | None,
) -> tuple[Params, Tensor]:
    """Return the last inner iterate, written over y, and the gradient for the logits x."""
    (weights, bias), *second = network.layers
    W = Layer(y[weights].mT, y[bias][:, None])
    head: Head = LinearHead()
    if second:
        V, c = (y[name] for name in second[0])
        head = HiddenHead(network.activation, V, c, inner.batch_size)

    B, width = inner.batch_size, W.bias.shape[2]
    _, last_bias = network.layers[-1]
    one_hot = torch.eye(y[last_bias].shape[1], dtype=logits.dtype, device=logits.device)
    sigma = logits.gather(1, inner.batch.positions).sigmoid()
    lrs = upload(torch.tensor(inner.lrs, dtype=logits.dtype), logits.device)
    a = sigma * lrs.repeat_interleave(B) / B
    rows = block_rows or min(max(width, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
    blocks = [_block(part) for part in inner.split(max(1, rows // B))]
    U_val, Y_val = outer.matrices, one_hot[outer.targets]

    with torch.inference_mode():  # the many small operations start faster
        _forward(blocks, head, W, one_hot[inner.batch.targets], a[..., None], B)
        D_val = head.validate(W.on(U_val), Y_val, a.new_full((), 1 / len(outer)))
        influence = _backward(blocks, head, W, U_val, D_val, B)

    if isinstance(head, HiddenHead):
        y = y | dict(zip(second[0], (head.V.clone(), head.c[:, 0].clone()), strict=True))
    # ∂f/∂xᵢ = −η σ′(xᵢ)/B · ⟨Pᵢ − Yᵢ, Ȯᵢ⟩ = (σ(xᵢ) − 1) ⟨Eᵢ, Ȯᵢ⟩, for each occurrence of i.
    terms = (sigma - 1) * influence
    return y, torch.zeros_like(logits).scatter_add_(1, inner.batch.positions, terms)


def _block(steps: InnerSteps) -> Block:
    U, replicas = steps.batch.matrices, len(steps.batch.targets)
    overlap = stretch(gram(U, U), replicas) if len(steps) > 1 else None
    return Block(U, overlap, [1 - lr * steps.weight_decay for lr in steps.lrs])


def _forward(blocks: list[Block], head: Head, W: Layer, Y: Tensor, a: Tensor, B: int) -> None:
    """Take all inner steps, and update W in place once for each block."""
    steps = zip(Y.split(B, dim=1), a.split(B, dim=1), strict=True)
    for block in blocks:
        Z = Deferred(W.on(block.U), block.gram, B, backward=False)
        for t, rho in enumerate(block.rhos):
            Z.step(t, head.step(Z.read(t), *next(steps), rho), rho)
        W.update(block.U, Z.D, Z.keep)


def _backward(
    blocks: list[Block], head: Head, W: Layer, U_val: Matrices, D_val: Tensor, B: int
) -> Tensor:
    """Go back over all inner steps, and return ⟨Eᵢ, Ȯᵢ⟩ for each sample, (replicas, T · B).

    The adjoint of W starts at U_valᵀ D_val. If the validation batch has no more samples than the
    layer is wide, the last block reads the adjoint from those two factors without forming it.
    """
    adjoint = None
    few_val_samples = D_val.shape[1] <= D_val.shape[2]
    if len(blocks) > 1 or not few_val_samples:
        adjoint = Layer(torch.zeros_like(W.weights), torch.zeros_like(W.bias))
        adjoint.update(U_val, -D_val, keep=1)
    outputs = []
    for block in reversed(blocks):
        if adjoint is None or (block is blocks[-1] and few_val_samples):
            products = torch.bmm(gram(U_val, block.U).mT, D_val)
        else:
            products = adjoint.on(block.U)
        Z_dot = Deferred(products, block.gram, B, backward=True)
        for t, rho in reversed(list(enumerate(block.rhos))):
            D_dot, E, O_dot = head.step_back(Z_dot.read(t), rho)
            Z_dot.step(t, D_dot, rho)
            outputs.append((E, O_dot))
        if adjoint is not None and block is not blocks[0]:
            adjoint.update(block.U, Z_dot.D, Z_dot.keep)
    E, O_dot = (torch.cat(parts[::-1], dim=1) for parts in zip(*outputs, strict=True))
    return (E * O_dot).sum(dim=2)
