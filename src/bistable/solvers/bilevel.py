"""What bilevel solvers share: x, y and their batches."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from bistable.core.counts import count_losses
from bistable.core.errors import Caution, InputError
from bistable.core.params import Params, detached, leaves, trainable
from bistable.core.settings import STRICT, Level
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.hypergradients.base import InnerSteps
from bistable.hypergradients.fast_paths import attach_fast_paths
from bistable.hypergradients.moments import Moments
from bistable.measurements.columns import Measurement
from bistable.measurements.constants import Constants
from bistable.models.network import networks_of
from bistable.models.runners.compiled import CompiledStep, require_compiler
from bistable.problems.base import Problem
from bistable.solvers.base import Optimizer, Solver
from bistable.solvers.objective import Objective

# The losses are first tried on a batch of this size.
SAMPLES = 5


class BilevelSolver(Solver):
    """Holds x and y, each a dictionary of tensors with a leading replica axis.

    Args:
        T: Inner steps in each outer step. K is the trainer's `max_steps`.
        inner: The steps on y.
        outer: The steps on x.
        optimizer: Builds the outer optimizer from parameters, `lr` and `weight_decay`.
    """

    #: Whether it differentiates the gradient of g again. If so, models must allow that.
    second_order = True
    #: Whether it steps y itself, and not by `descend`. Then it has no inner momentum or Adam.
    plain_steps = False
    #: Whether it takes y for a minimiser of g and the weight decay, which AdamW does not seek.
    implicit = True
    #: Whether y starts from the same point at every outer step.
    restarts = False
    #: Whether its batches are fixed parts of the sets, and not drawn.
    fixed_batches = False
    #: The size of the latest inner step. A solver that rescales its steps sets it.
    inner_lr: float | None = None
    unsaved: tuple[str, ...] = ("x", "y", "inner_lr", "_compiled", "_held")  # x and y are variables
    _compiled: dict[object, CompiledStep] | None = None

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Problem,
        data: Replicas,
        *,
        T: PositiveInt = 1,
        inner: Level,
        outer: Level,
        optimizer: Optimizer = torch.optim.SGD,
    ) -> None:
        super().__init__(data)
        self.problem, self.T, self.inner, self.outer = problem, T, inner, outer
        self.moments = None if inner.plain or self.plain_steps else Moments(inner)
        if self.moments and inner.decoupled and self.implicit:
            raise InputError(
                f"{self.name} here needs a y that minimises g and the weight decay, but with "
                "inner.optimizer=adamw the decay is no part of a loss. Set inner.optimizer=adam or "
                "inner.weight_decay=0, or use solver=tsgd hypergradient=unrolled."
            )
        unused, reason = self._unused()
        if keys := [f"inner.{key}" for key in unused if getattr(inner, key) != getattr(Level, key)]:
            self._cautions += [
                Caution(f"{self.name} ignores {' and '.join(keys)}, since {reason}.")
            ]
        with self._preparing(problem):
            problem.prepare(data)
            for network in networks_of(problem):
                if not network.prepared:
                    network.prepare(data)
            problem.join(self)
        attach_fast_paths(problem)
        count_losses(problem, "inner_loss", "outer_loss")
        self.x, self.y = self._start()
        self._held = self._x_of_control()
        self.make_optimizer(optimizer, self.x, outer)
        with data.unrecorded():
            self._check_losses()
            self._cautions += problem.check_model(self.y, self.second_order)

    def _start(self) -> list[Params]:
        """Return the x and the y with which the replicas start."""
        starts = self.starts(lambda: self.problem.start(self.data))
        return [self.replicate(list(part)) for part in zip(*starts, strict=True)]

    def _x_of_control(self) -> Params:
        if not self.data.control:
            return {}
        kinds = self.data.kinds
        return {name: kinds.of("control", v).clone() for name, v in trainable(self.x).items()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        if self._of_earlier_release and self._start_reads_data:
            # The run began from another start than today's, and no checkpoint holds these two.
            self._held = detached(self._x_of_control())
            if hasattr(self, "y0"):
                self.y0 = self._start()[1]

    def last_step(self) -> dict[str, Tensor | float]:
        return super().last_step() | ({} if self.inner_lr is None else {"inner_lr": self.inner_lr})

    def ignored(self) -> list[str]:
        return [f"inner.{key}" for key in self._unused()[0]]

    def _unused(self) -> tuple[tuple[str, ...], str]:
        """The fields of `inner` that play no part, and why."""
        if self.plain_steps:
            return ("optimizer", "momentum", "betas", "eps"), "it takes plain steps on y"
        if self.inner.optimizer == "sgd":
            return ("betas", "eps"), "that is for inner.optimizer=adam"
        return ("momentum",), f"inner.optimizer={self.inner.optimizer} has inner.betas"

    def _check_losses(self) -> None:
        x, count = leaves(self.x), len(self.data)
        f = self.problem.outer_loss(x, self.y, self.data.draw("val", SAMPLES, range(1)))
        g = self.problem.inner_loss(x, dict(self.y), self.data.draw("train", SAMPLES, range(1)))
        if f.shape != (count, SAMPLES):
            raise InputError(
                "outer_loss must return a loss for each replica and sample, here of shape "
                f"({count}, {SAMPLES}), and not {tuple(f.shape)}."
            )
        if g.shape[:1] != (count,):
            raise InputError(
                f"inner_loss must return one or more losses for each replica, here of shape "
                f"({count},) or ({count}, ...), and not {tuple(g.shape)}."
            )
        self._f_contains_x = f.requires_grad

    @cached_property
    def f(self) -> Objective:
        return Objective(self.problem, inner=False)

    @cached_property
    def g(self) -> Objective:
        """It includes the inner weight decay."""
        return Objective(self.problem, inner=True, decay=self.inner.weight_decay)

    def inner_steps(self, k: int, taken: int, extra: int = 0) -> InnerSteps:
        """The T steps of outer step k, after y has `taken` steps since it was initialised.

        They are followed by `extra` fresh batches, at the last step size.
        """
        count, inner = self.T + extra, self.inner
        batch = self.data.draw("train", inner.batch_size, range(k * count, (k + 1) * count))
        lrs = [inner.step_size(taken + min(t + 1, self.T)) for t in range(count)]
        vars(self)["inner_lr"] = lrs[-1]  # past nn.Module's slow way of setting it
        if self.moments:
            self.moments.keep_only(taken)
        rule = inner.weight_decay, self.moments, taken, self._compiled
        return InnerSteps(batch, lrs, len(batch) // count, *rule)

    def outer_batch(self, k: int) -> Batch:
        """The validation batch of outer step k."""
        return self.data.draw("val", self.outer.batch_size, range(k, k + 1))

    def finish_step(self) -> None:
        if self.moments and not self.moments.states:
            raise InputError(
                f"{self.name} does not step y by `descend`, so it has no inner momentum or Adam. "
                "Set inner.optimizer=sgd and inner.momentum=0."
            )
        self.hold_control(self.x)
        super().finish_step()

    def hold_control(self, x: Params) -> None:
        """Put the control's x back to its start, as the end of each step does."""
        for name, start in self._held.items():
            self.data.kinds.of("control", x[name].detach()).copy_(start)

    def compile(self) -> None:
        if not self.problem.compiles:
            name = type(self.problem).__name__
            raise InputError(f"The steps of {name} are not compiled. Set compile=false.")
        require_compiler(self.data.pool.device)
        for network in networks_of(self.problem):
            network.engine.prepare_to_compile(self.y)
        self._compiled = {}
        self.f.compile()
        self.g.compile()

    def variables(self) -> dict[str, Params]:
        return {"x": self.x, "y": self.y}

    def score(self, output: dict[str, Params], batch: Batch) -> dict[str, Tensor]:
        return self.problem.score(output["x"], output["y"], batch)

    def sample_weights(self, output: dict[str, Params], batch: Batch) -> Tensor | None:
        return self.problem.sample_weights(output["x"], output["y"], batch)

    def measurements(self) -> list[Measurement]:
        return [*super().measurements(), *self.problem.measurements()]

    def statements(self) -> dict[str, Callable[[Any], Any]]:
        return self.problem.statements()

    def constants(self) -> Constants | None:
        return self.problem.constants(self.data)

    @property
    def perturbed_batch_size(self) -> int | None:
        return self.outer.batch_size
