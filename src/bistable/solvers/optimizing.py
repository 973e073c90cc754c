"""Stepping a solver's variables along a gradient, with one of PyTorch's optimizers."""

from collections.abc import Callable

import torch

from bistable.core.errors import InputError
from bistable.core.params import Params, clipped
from bistable.core.settings import Level
from bistable.solvers.steps import Stepping


class Optimizing(Stepping):
    """The part of `Solver` that holds its optimizer."""

    #: The norm to which `step_along` clips.
    _clip: float | None = None
    unsaved: tuple[str, ...] = ("optimizer", "_stepped", "_clip")

    def make_optimizer(
        self, optimizer: Callable[..., torch.optim.Optimizer], params: Params, level: Level
    ) -> None:
        """Create the optimizer that `step_along` uses.

        Args:
            optimizer: Builds the optimizer from parameters, `lr` and `weight_decay`.
            params: The tensors to step, which must be among the `variables`.
            level: Gives the step size, the weight decay and the norm to clip to.
        """
        if level.keeps_state or level.nesterov:
            raise InputError(
                f"{self.name} takes these steps by the `optimizer`, so their level can have no "
                "momentum or optimizer of its own. Use optimizer.momentum and optimizer.nesterov, "
                "or optimizer=adam."
            )
        # Remember which attribute holds `params`, since a solver may replace the tensors in it.
        attribute = None
        for name, value in vars(self).items():
            if isinstance(value, dict) and all(value.get(n) is v for n, v in params.items()):
                attribute = name
                break
        self._stepped = attribute, dict(params)
        self._clip = level.clip
        values = list(params.values())
        self.optimizer = optimizer(values, lr=level.lr, weight_decay=level.weight_decay)

    def step_along(self, gradient: Params, lr: float) -> None:
        """Clip the gradient if the level asks for that, take one optimizer step, and end step k.

        Args:
            gradient: A tensor for each of the `params` of `make_optimizer`, under the same name.
            lr: The size of this step.
        """
        assert self.optimizer is not None, "call make_optimizer first"
        attribute, params = self._stepped
        current = getattr(self, attribute) if attribute else params
        group = self.optimizer.param_groups[0]
        optimized = group["params"]
        direction = clipped({name: gradient[name] for name in params}, self._clip)
        for i, name in enumerate(params):
            if current[name] is not optimized[i]:  # the solver has replaced it, say by a projection
                current[name] = current[name].detach()
                if optimized[i] in self.optimizer.state:
                    self.optimizer.state[current[name]] = self.optimizer.state.pop(optimized[i])
                optimized[i] = current[name]
            optimized[i].grad = direction[name]
        group["lr"] = lr
        self._step_optimizer()
        if self._clip is not None:  # so that `last_step` shows the norm before clipping
            for value, name in zip(optimized, params, strict=False):
                value.grad = gradient[name]
        self.finish_step()
