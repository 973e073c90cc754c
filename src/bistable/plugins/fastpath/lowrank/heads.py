"""The head, which is all of the model after its first layer: its SGD step, and the adjoint of that.

Rows are samples, Z is the first layer's output, Y the one-hot labels, and a the column of
η σ(x)/B. H = φ(Z) is the hidden layer, O the output logits, and P their softmax. E and D are the
gradients of the weighted loss for O and for Z. A dot, as in `Z_dot`, marks the derivative along the
adjoint. The second layer's weights V are stored as `nn.Linear` stores them, (classes, width).
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# An activation returns φ(Z), its `slope` φ′(Z), and its `bend` −φ″(Z)/φ′(Z), or None if that is 0.
Activation = Callable[[Tensor], tuple[Tensor, Tensor, Tensor | None]]
# An operand that is a tensor already saves a conversion at every step.
_ONE = torch.ones(())


def _elu(Z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    below = Z.clamp_max(0)
    slope = below.exp()
    return torch.maximum(Z, slope - _ONE), slope, below.sign_()


def _relu(Z: Tensor) -> tuple[Tensor, Tensor, None]:
    H = Z.relu()
    return H, H.sign(), None


def _tanh(Z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    H = Z.tanh()
    return H, 1 - H * H, 2 * H


ACTIVATIONS: dict[str, Activation] = {"elu": _elu, "relu": _relu, "tanh": _tanh}


def _output(logits: Tensor, Y: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """Return P, and E = a ⊙ (P − Y)."""
    P = logits.softmax(2)
    return P, (P - Y).mul_(a)


def _output_adjoint(O_dot: Tensor, P: Tensor, a: Tensor) -> Tensor:
    """Return Ė = a ⊙ P ⊙ (Ȯ − rowsum(P ⊙ Ȯ))."""
    return torch._softmax_backward_data(O_dot, P, 2, P.dtype).mul_(a)


class LinearHead:
    """The head of a linear model, where Z is the logits. Its methods are those of `HiddenHead`."""

    def __init__(self) -> None:
        self.tape: list[tuple[Tensor, Tensor, Tensor]] = []

    def step(self, Z: Tensor, Y: Tensor, a: Tensor, rho: float) -> Tensor:
        P, E = _output(Z, Y, a)
        self.tape.append((a, P, E))
        return E

    def validate(self, Z: Tensor, Y: Tensor, a: Tensor) -> Tensor:
        return _output(Z, Y, a)[1]

    def step_back(self, Z_dot: Tensor, rho: float) -> tuple[Tensor, Tensor, Tensor]:
        a, P, E = self.tape.pop()
        return _output_adjoint(Z_dot, P, a), E, Z_dot


class HiddenHead:
    """An activation and the second layer (V, c), whose adjoint is (M, m).

    `tape` keeps what the way back needs of each step. That includes transposed views, since making
    one takes a good part of the time of these small products.
    """

    def __init__(self, activation: str, V: Tensor, c: Tensor, batch_size: int) -> None:
        self.activation, self.V, self.c = ACTIVATIONS[activation], V, c[:, None]
        self.ones = V.new_ones(len(V), 1, batch_size)
        self.tape: list[tuple[Any, ...]] = []

    def _forward(self, Z: Tensor, Y: Tensor, a: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return H, E, Eᵀ and D for a batch, and put them on the tape."""
        H, slope, bend = self.activation(Z)
        V, Vt = self.V, self.V.mT
        P, E = _output(torch.baddbmm(self.c, H, Vt), Y, a)
        D, Et = torch.bmm(E, V).mul_(slope), E.mT
        self.tape.append((H, slope, bend, a, P, E, Et, D, V, Vt))
        return H, E, Et, D

    def step(self, Z: Tensor, Y: Tensor, a: Tensor, rho: float) -> Tensor:
        """Update V and c, and return D = (E V) ⊙ φ′(Z)."""
        H, E, Et, D = self._forward(Z, Y, a)
        self.V = torch.baddbmm(self.V, Et, H, beta=rho, alpha=-1)
        self.c = torch.baddbmm(self.c, self.ones, E, beta=rho, alpha=-1)
        return D

    def validate(self, Z: Tensor, Y: Tensor, a: Tensor) -> Tensor:
        """Start the adjoint at the gradient of f, and return its D."""
        H, E, Et, D = self._forward(Z, Y, a)
        self.tape.pop()
        self.M, self.m = torch.bmm(Et, H), E.sum(dim=1, keepdim=True)
        self.Mt = self.M.mT
        return D

    def step_back(self, Z_dot: Tensor, rho: float) -> tuple[Tensor, Tensor, Tensor]:
        """Take M and m back over the latest step, and return its Ḋ, E and Ȯ."""
        H, slope, bend, a, P, E, Et, D, V, Vt = self.tape.pop()
        H_dot = slope * Z_dot
        O_dot = torch.baddbmm(self.m, H_dot, Vt).baddbmm_(H, self.Mt)
        E_dot = _output_adjoint(O_dot, P, a)
        D_dot = torch.bmm(E_dot, V).baddbmm_(E, self.M).mul_(slope)
        if bend is not None:
            D_dot.addcmul_(bend.mul_(D), Z_dot, value=-1)
        self.M.baddbmm_(E_dot.mT, H, beta=rho, alpha=-1).baddbmm_(Et, H_dot, alpha=-1)
        self.m.baddbmm_(self.ones, E_dot, beta=rho, alpha=-1)
        return D_dot, E, O_dot
