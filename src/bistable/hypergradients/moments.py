"""Momentum, Adam and clipping on the inner level, as rules that autograd can differentiate."""

import torch
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params, added, detached, scaled, trainable
from bistable.core.settings import Level

# The names of the optimizer's state begin with this prefix, so that it can lie in one dictionary
# with y. The state has Adam's two moments of each parameter, and its step count. SGD's momentum
# buffer is stored as the first moment.
STATE = "moment:"
FIRST, SECOND, COUNT = f"{STATE}1:", f"{STATE}2:", f"{STATE}count"


class Moments:
    """The inner optimizer, unless it is plain SGD: it has momentum, is Adam, or clips.

    `states` maps a number of steps to the state after that many. Steps look their state up there,
    so taking the same steps again, as finite differences and recomputation do, gives the same
    result.
    """

    def __init__(self, level: Level) -> None:
        self.level = level
        self.states: dict[int, Params] = {}

    def after(self, taken: int, y: Params) -> Params:
        """Return the state after `taken` steps. Before the first, it is zeros shaped like y."""
        if not self.level.keeps_state:
            return {}
        if taken in self.states:
            return self.states[taken]
        if taken:
            raise InputError(
                f"The inner optimizer has no state after {taken} steps, since `descend` did not "
                "take them. Set inner.optimizer=sgd and inner.momentum=0."
            )
        adam, params = self.level.optimizer != "sgd", trainable(y)
        kinds = (FIRST, SECOND) if adam else (FIRST,)
        state = {kind + name: torch.zeros_like(v) for kind in kinds for name, v in params.items()}
        if adam:
            state[COUNT] = next(iter(state.values())).new_zeros(1).long()
        return state

    def keep_only(self, taken: int) -> None:
        """Drop all states but the one after `taken` steps, and detach that one, as its y is."""
        self.states = {taken: detached(self.states[taken])} if taken in self.states else {}

    def direction(self, slope: Params, state: Params) -> tuple[Params, Params]:
        """Return the update per unit of step size, and the new state, as in `torch.optim`."""
        if not self.level.keeps_state:
            return slope, state
        first = {name: state[FIRST + name] for name in slope}
        if self.level.optimizer == "sgd":
            first = added(slope, first, self.level.momentum)
            direction = added(slope, first, self.level.momentum) if self.level.nesterov else first
            return direction, _named(FIRST, first)
        beta1, beta2 = self.level.betas
        count = state[COUNT] + 1
        first = added(scaled(first, beta1), slope, 1 - beta1)
        second = {
            name: (beta2 * state[SECOND + name]).addcmul(g, g, value=1 - beta2)
            for name, g in slope.items()
        }
        dtype = next(iter(first.values())).dtype
        c1 = (1 - beta1 ** count.double()).to(dtype)  # the bias corrections
        c2 = (1 - beta2 ** count.double()).to(dtype)
        direction = {n: m / c1 / (_root(second[n] / c2) + self.level.eps) for n, m in first.items()}
        return direction, _named(FIRST, first) | _named(SECOND, second) | {COUNT: count}


def _named(kind: str, params: Params) -> Params:
    return {kind + name: value for name, value in params.items()}


def _root(square: Tensor) -> Tensor:
    """Return the square root, with a derivative of 0 at 0.

    That is exact for Adam's update, since the first moment is 0 wherever the second one is.
    """
    if not square.requires_grad:
        return square.sqrt()
    positive = square > 0
    return square.where(positive, 1).sqrt() * positive


def split_state(y_and_state: Params) -> tuple[Params, Params]:
    """Return y and the optimizer's state, from a dictionary that holds both."""
    state = {name: value for name, value in y_and_state.items() if name.startswith(STATE)}
    return {name: value for name, value in y_and_state.items() if name not in state}, state
