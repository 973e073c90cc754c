"""The step sizes of a schedule, which are read from PyTorch's own schedulers.

Reports import this module too, and start without PyTorch. So it is imported where it is used.
"""

import math
from array import array
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bistable.core.arguments import parameter_names
from bistable.core.errors import InputError, first_line

if TYPE_CHECKING:
    from bistable.core.settings import Level

#: Builds a scheduler from an optimizer, as the classes in `torch.optim.lr_scheduler` do.
Scheduler = Callable[..., Any]

# The names under which schedulers take the number of steps.
LENGTH_ARGUMENTS = ("T_max", "total_steps", "total_iters")
# The momentum of the optimizer that a scheduler is given. If it changes, the scheduler has set it.
ODD_MOMENTUM = 0.123456


def length_arguments(scheduler: Scheduler) -> list[str]:
    """Return the arguments by which `scheduler` takes a number of steps, unless they are bound."""
    bound = getattr(scheduler, "keywords", {})
    if "steps_per_epoch" in bound:  # OneCycleLR's other way to be told its length
        return []
    unbound = parameter_names(scheduler) - bound.keys()
    return [name for name in LENGTH_ARGUMENTS if name in unbound]


class StepSizes:
    """The size of each step of a level: a linear warm-up, and then its schedule over the rest.

    A scheduler can only go forward one step at a time. So it steps an optimizer that trains
    nothing, as far as any step has been asked for, and its values are kept.

    Args:
        level: The level's settings.
        length: The number of steps in all. It may be None if the schedule does not depend on it.
    """

    def __init__(self, level: "Level", length: int | None) -> None:
        self.lr, self.schedule, self.length = level.lr, level.schedule, length
        self.warmup = 0
        if length is not None:
            self.warmup = min(_steps_in(level.warmup, length), length - 1)
        self.values = array("d")
        if callable(level.schedule) or level.schedule in ("cosine", "step"):
            self.scheduler = self._make_scheduler(level)

    def __call__(self, n: int) -> float:
        """Return the size of step `n`, counted from 1. Steps past the end repeat the last size."""
        if self.length is not None:
            n = min(n, self.length)
        if n <= self.warmup:
            return self.lr * n / (self.warmup + 1)
        n -= self.warmup
        if self.schedule == "constant":
            return self.lr
        if self.schedule == "inverse":
            return self.lr / n
        if self.schedule == "inverse_sqrt":
            return self.lr / math.sqrt(n)
        while len(self.values) < n:
            self._advance()
        return self.values[n - 1]

    def _make_scheduler(self, level: "Level") -> Any:
        """Return the scheduler for the steps after the warm-up."""
        import torch
        from torch.optim import lr_scheduler

        self.optimizer = torch.optim.SGD([torch.zeros(1)], lr=level.lr, momentum=ODD_MOMENTUM)
        length = self.length or 0
        if callable(level.schedule):
            arguments = dict.fromkeys(length_arguments(level.schedule), length - self.warmup)
            try:
                scheduler = level.schedule(self.optimizer, **arguments)
            except (TypeError, ValueError, KeyError) as error:
                raise InputError(
                    f"The schedule cannot be built from an optimizer: {_reason(error)}. "
                    "Correct its arguments."
                ) from error
            _require_step_alone(scheduler)
        elif level.schedule == "cosine":
            scheduler = lr_scheduler.CosineAnnealingLR(self.optimizer, T_max=length - self.warmup)
        else:
            milestones = [max(_steps_in(m, length) - self.warmup, 0) for m in level.milestones]
            scheduler = lr_scheduler.MultiStepLR(self.optimizer, milestones, level.gamma)
        self.optimizer.step()  # or the scheduler would warn that it is stepped first
        return scheduler

    def _advance(self) -> None:
        """Append the size of the next step to `values`."""
        scheduler, step = self.scheduler, len(self.values) + 1
        if step > 1:
            try:
                scheduler.step()
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"The schedule has no size for its step {step}: {_reason(error)}. Use one "
                    "that depends on the step alone, and that lasts as long as the run."
                ) from error
        [group] = self.optimizer.param_groups
        if group["momentum"] != ODD_MOMENTUM or group["weight_decay"]:
            raise InputError(
                f"{type(scheduler).__name__} also changes the momentum or the weight decay, and a "
                "schedule can set the step size alone. Give it cycle_momentum=false if it has "
                "that argument, or choose another."
            )
        self.values.append(float(group["lr"]))


def _steps_in(fraction: float, length: int) -> int:
    """Return a fraction of `length` steps, rounded up. 0.07 · 100 is 7, despite floating point."""
    return math.ceil(round(fraction * length, 6))


def _require_step_alone(scheduler: Any) -> None:
    """Raise InputError unless `scheduler` is a scheduler that needs no metric."""
    from torch.optim.lr_scheduler import ReduceLROnPlateau

    if isinstance(scheduler, ReduceLROnPlateau):
        raise InputError(
            "ReduceLROnPlateau follows a metric, but all replicas share one step size, so a "
            "schedule must depend on the step alone. Use schedule=step or cosine."
        )
    if not hasattr(scheduler, "step"):
        raise InputError(
            f"The schedule returned a {type(scheduler).__name__}. Give a class or function that "
            "takes an optimizer and returns a scheduler, as in torch.optim.lr_scheduler."
        )


def _reason(error: Exception) -> str:
    return first_line(error).rstrip(".")
