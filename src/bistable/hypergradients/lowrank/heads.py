"""All that lies above the first layer: one SGD step through it, and that step's adjoint.

Rows are samples, Z is the first layer's output, Y the one-hot labels, and a the column of
η σ(x)/B. D is the gradient of the weighted loss for Z. A dot, as in `Z_dot`, marks the
derivative along the adjoint. V is stored as `nn.Linear` stores it, (classes, width).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# An activation returns φ(Z), φ′(Z) and −φ″(Z)/φ′(Z).
Activation = Callable[[Tensor], tuple[Tensor, Tensor, Tensor | None]]
# An operand that is a tensor already saves a conversion at every step.
_ONE = torch.ones(())


def _elu(Z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    below = Z.clamp(max=0)
    slope = below.exp()
    return torch.maximum(Z, slope - _ONE), slope, below.sign_()


def _relu(Z: Tensor) -> tuple[Tensor, Tensor, None]:
    H = Z.relu()
    return H, H.sign(), None


def _tanh(Z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    H = Z.tanh()
    return H, 1 - H * H, 2 * H


ACTIVATIONS: dict[str, Activation] = {"elu": _elu, "relu": _relu, "tanh": _tanh}


class Softmax(NamedTuple):
    """The output layer of one step."""

    a: Tensor
    P: Tensor
    E: Tensor

    @classmethod
    def of(cls, logits: Tensor, Y: Tensor, a: Tensor) -> "Softmax":
        P = logits.softmax(dim=2)
        return cls(a, P, (P - Y).mul_(a))

    def adjoint(self, O_dot: Tensor) -> tuple[Tensor, Tensor]:
        """Ė = a ⊙ P ⊙ (Ȯ − rowsum(P ⊙ Ȯ)), and E ⊙ Ȯ, whose row sums give ∂f/∂x."""
        P_dot = torch._softmax_backward_data(O_dot, self.P, 2, O_dot.dtype)
        return P_dot.mul_(self.a), self.E * O_dot


class LinearHead:
    """The linear model: Z is the logits."""

    def __init__(self) -> None:
        self.tape: list[Softmax] = []

    def step(self, Z: Tensor, Y: Tensor, a: Tensor, rho: float) -> Tensor:
        self.tape.append(Softmax.of(Z, Y, a))
        return self.tape[-1].E

    def validate(self, Z: Tensor, Y: Tensor, a: Tensor) -> Tensor:
        return Softmax.of(Z, Y, a).E

    def step_back(self, Z_dot: Tensor, rho: float) -> tuple[Tensor, Tensor]:
        return self.tape.pop().adjoint(Z_dot)


class HiddenHead:
    """An activation and the second layer (V, c), whose adjoint is (M, m)."""

    def __init__(self, activation: str, V: Tensor, c: Tensor, batch_size: int) -> None:
        self.ones = V.new_ones(len(V), 1, batch_size)
        self.activation, self.V, self.c = ACTIVATIONS[activation], V, c[:, None]
        self.tape: list[tuple[Tensor, Tensor, Tensor | None, Softmax, Tensor, Tensor]] = []

    def _forward(self, Z: Tensor, Y: Tensor, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        H, slope, bend = self.activation(Z)
        out = Softmax.of(torch.baddbmm(self.c, H, self.V.mT), Y, a)
        D = torch.bmm(out.E, self.V).mul_(slope)
        self.tape.append((H, slope, bend, out, D, self.V))
        return H, out.E, D

    def step(self, Z: Tensor, Y: Tensor, a: Tensor, rho: float) -> Tensor:
        """Update V and c, and return D = (E V) ⊙ φ′(Z)."""
        H, E, D = self._forward(Z, Y, a)
        self.V = torch.baddbmm(self.V, E.mT, H, beta=rho, alpha=-1)
        self.c = torch.baddbmm(self.c, self.ones, E, beta=rho, alpha=-1)
        return D

    def validate(self, Z: Tensor, Y: Tensor, a: Tensor) -> Tensor:
        """Start the adjoint at the gradient of f, and return its D."""
        H, E, D = self._forward(Z, Y, a)
        self.tape.pop()
        self.M, self.m = torch.bmm(E.mT, H), E.sum(dim=1, keepdim=True)
        return D

    def step_back(self, Z_dot: Tensor, rho: float) -> tuple[Tensor, Tensor]:
        """Undo the latest step in M and m, and return Ḋ and E ⊙ Ȯ."""
        H, slope, bend, out, D, V = self.tape.pop()
        H_dot = slope * Z_dot
        O_dot = torch.baddbmm(self.m, H_dot, V.mT).baddbmm_(H, self.M.mT)
        E_dot, influence = out.adjoint(O_dot)
        D_dot = torch.bmm(E_dot, V).baddbmm_(out.E, self.M).mul_(slope)
        if bend is not None:
            D_dot.addcmul_(bend.mul_(D), Z_dot, value=-1)
        self.M.baddbmm_(E_dot.mT, H, beta=rho, alpha=-1).baddbmm_(out.E.mT, H_dot, alpha=-1)
        self.m.baddbmm_(self.ones, E_dot, beta=rho, alpha=-1)
        return D_dot, influence
