"""The two sweeps of the low-rank hypergradient. docs/hypergradients.md has the equations."""

from typing import NamedTuple

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from bistable.data.batch import Batch
from bistable.data.matrices import Matrices, stretch
from bistable.errors import InputError
from bistable.hypergradients.base import Hypergradient, InnerSteps
from bistable.hypergradients.lowrank.deferred import Deferred, Layer, gram
from bistable.hypergradients.lowrank.heads import HiddenHead, LinearHead
from bistable.models.network import StackedMLP
from bistable.models.params import Params
from bistable.problems.base import Problem
from bistable.problems.reweighting import Reweighting

Head = LinearHead | HiddenHead


class Block(NamedTuple):
    """Consecutive inner steps, between which the first layer is not formed."""

    U: Matrices
    gram: Tensor | None
    rhos: list[float]


class LowRank(Hypergradient):
    """The value of `Unrolled`, for reweighting with a linear or a one-hidden-layer model.

    An SGD step changes the first layer W by a matrix of rank B, and so does a step of its
    adjoint. Within a block of steps both are read through the Gram matrix of the inputs, which
    the copies of a repeat share.

    Time: two large products, U W and Uᵀ D, and two more for each further block; sparse inputs
    cost only their non-zeros. Memory: O(T · B · (width + block_rows)), and no copy of W per step.

    Args:
        block_rows: The most samples in a block. The Gram matrix grows with their square, so
            None takes the width of the first layer, kept between 32 and 256.
    """

    name = "lowrank"

    @validate_call
    def __init__(self, block_rows: PositiveInt | None = None) -> None:
        self.block_rows = block_rows

    @staticmethod
    def applies_to(problem: Problem) -> bool:
        if type(problem) is not Reweighting:
            return False
        network = problem.classifier.network
        return isinstance(network, StackedMLP) and len(network.layers) <= 2

    def suited_to(self, problem: Problem) -> Hypergradient:
        if not self.applies_to(problem):
            raise InputError(
                "hypergradient=lowrank is for reweighting with model=linear, or model=mlp with one "
                "hidden layer and no dropout, batch_norm or shift. Use hypergradient=auto."
            )
        return self

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        assert isinstance(problem, Reweighting)
        network = problem.classifier.network
        assert isinstance(network, StackedMLP)
        (weights, bias), *second = network.layers
        W, logits = Layer(y[weights].mT, y[bias][:, None]), x["logits"].detach()
        head: Head = LinearHead()
        if second:
            V, c = (y[name] for name in second[0])
            head = HiddenHead(network.activation, V, c, inner.batch_size)

        B, width = inner.batch_size, W.bias.shape[2]
        one_hot = torch.eye(y[network.layers[-1][1]].shape[1]).to(logits)
        sigma = logits.gather(1, inner.batch.positions).sigmoid()
        a = sigma * logits.new_tensor(inner.lrs).repeat_interleave(B) / B
        rows = self.block_rows or min(max(width, 32), 256)
        blocks = [_block(part, width) for part in inner.split(max(1, rows // B))]
        U_val, Y_val = outer.matrices(width), one_hot[outer.targets]

        with torch.inference_mode():  # the many small operations start faster
            _forward(blocks, head, W, one_hot[inner.batch.targets], a[..., None], B)
            D_val = head.validate(W.on(U_val), Y_val, a.new_tensor(1 / len(outer)))
            influence = _backward(blocks, head, W, U_val, D_val, B)

        if isinstance(head, HiddenHead):
            y = y | dict(zip(second[0], (head.V.clone(), head.c[:, 0].clone()), strict=True))
        # ∂f/∂xᵢ = −η σ′(xᵢ)/B · ⟨Pᵢ − Yᵢ, Ȯᵢ⟩ = (σ(xᵢ) − 1) ⟨Eᵢ, Ȯᵢ⟩, for each occurrence of i.
        terms = (sigma - 1) * influence
        return y, {"logits": torch.zeros_like(logits).scatter_add_(1, inner.batch.positions, terms)}


def _block(steps: InnerSteps, width: int) -> Block:
    U, replicas = steps.batch.matrices(width), len(steps.batch.targets)
    overlap = stretch(gram(U, U), replicas) if len(steps) > 1 else None
    return Block(U, overlap, [1 - lr * steps.weight_decay for lr in steps.lrs])


def _forward(blocks: list[Block], head: Head, W: Layer, Y: Tensor, a: Tensor, B: int) -> None:
    steps = zip(Y.split(B, dim=1), a.split(B, dim=1), strict=True)
    for block in blocks:
        Z = Deferred(W.on(block.U), block.gram, B, backward=False)
        for t, rho in enumerate(block.rhos):
            Z.step(t, head.step(Z.read(t), *next(steps), rho), rho)
        W.update(block.U, Z.D, Z.keep)


def _backward(
    blocks: list[Block], head: Head, W: Layer, U_val: Matrices, D_val: Tensor, B: int
) -> Tensor:
    """⟨Eᵢ, Ȯᵢ⟩ for every row of the inner batches. The adjoint of W starts at U_valᵀ D_val."""
    adjoint, small = None, D_val.shape[1] <= D_val.shape[2]
    if len(blocks) > 1 or not small:
        adjoint = Layer(torch.zeros_like(W.weights), torch.zeros_like(W.bias))
        adjoint.update(U_val, -D_val, keep=1)
    outputs = []
    for block in reversed(blocks):
        if adjoint is None or (block is blocks[-1] and small):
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
