"""The base class of bilevel solvers, which holds x and y and draws their batches."""

import warnings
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

# The shapes of the losses are checked on a batch of this size.
CHECKED_SAMPLES = 5


class BilevelSolver(Solver):
    """A solver for a `Problem`, with an outer variable `x` and an inner variable `y`.

    Both are dictionaries of tensors with a leading axis of replicas. A subclass writes only
    `training_step(k)`. It takes its batches from `inner_steps` and `outer_batch`, and derivatives
    from `f` and `g`. It updates `self.y` itself, and ends with `step_along`, which steps x.
    solvers/soba.py is a short example. The number K of outer steps is the trainer's `max_steps`.

    Args:
        problem: The two losses and the starting point.
        data: The replicas' sets of samples.
        T: The number of inner steps in each outer step.
        inner: The step size, batch size and other settings of the steps on y.
        outer: The same for the steps on x.
        optimizer: Builds the optimizer of x from parameters, `lr` and `weight_decay`.
    """

    #: Whether the solver takes second derivatives of g. If so, the model must support them.
    second_order = True
    #: Whether the solver steps y itself, without `descend`, and so has no momentum, Adam or clip.
    plain_steps = False
    #: Whether the solver assumes that y minimises g plus the weight decay. AdamW's y does not.
    implicit = True
    #: Whether y starts from the same point at every outer step.
    restarts = False
    #: Whether the batches are fixed parts of the sets, and not drawn sample by sample.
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
        unused, reason = self._unused_inner_settings()
        if inner.nesterov and not inner.momentum and "nesterov" not in unused:
            raise InputError("inner.nesterov=true needs a momentum. Set inner.momentum=0.9.")
        keys = [f"inner.{key}" for key in unused if getattr(inner, key) != getattr(Level, key)]
        if keys:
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
        """Return a copy of the controls' current x, which is empty without a control."""
        if not self.data.control:
            return {}
        kinds = self.data.kinds
        return {name: kinds.of("control", v).clone() for name, v in trainable(self.x).items()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        if self._of_earlier_release and self._start_reads_data:
            # An earlier release computed such a start differently. Checkpoints hold neither the
            # control's x nor y0, so both are made again as that release made them.
            self._held = detached(self._x_of_control())
            if hasattr(self, "y0"):
                self.y0 = self._start()[1]

    def last_step(self) -> dict[str, Tensor | float]:
        columns = super().last_step()
        if self.inner_lr is not None:
            columns["inner_lr"] = self.inner_lr
        return columns

    def ignored(self) -> list[str]:
        return [f"inner.{key}" for key in self._unused_inner_settings()[0]]

    def _unused_inner_settings(self) -> tuple[tuple[str, ...], str]:
        """Return the fields of `inner` that this solver ignores, and the reason."""
        if self.plain_steps:
            unused = "optimizer", "momentum", "nesterov", "clip", "betas", "eps"
            return unused, "it takes plain steps on y"
        if self.inner.optimizer == "sgd":
            return ("betas", "eps"), "that is for inner.optimizer=adam"
        return ("momentum", "nesterov"), f"inner.optimizer={self.inner.optimizer} has inner.betas"

    def _check_losses(self) -> None:
        """Raise InputError if a loss has the wrong shape, and note whether f depends on x."""
        x, count = leaves(self.x), len(self.data)
        val = self.data.draw("val", CHECKED_SAMPLES, range(1))
        f = self.problem.outer_loss(x, self.y, val)
        train = self.data.draw("train", CHECKED_SAMPLES, range(1))
        g = self.problem.inner_loss(x, dict(self.y), train)
        if f.shape != (count, CHECKED_SAMPLES):
            raise InputError(
                "outer_loss must return a loss for each replica and sample, here of shape "
                f"({count}, {CHECKED_SAMPLES}), and not {tuple(f.shape)}."
            )
        if g.shape[:1] != (count,):
            raise InputError(
                f"inner_loss must return one or more losses for each replica, here of shape "
                f"({count},) or ({count}, ...), and not {tuple(g.shape)}."
            )
        self._f_contains_x = f.requires_grad

    @cached_property
    def f(self) -> Objective:
        """The outer loss, whose `gradient(x, y, batch)` returns its gradients for x and for y."""
        return Objective(self.problem, inner=False)

    @cached_property
    def g(self) -> Objective:
        """The inner loss plus the inner weight decay, with its `gradient` and `products`."""
        return Objective(self.problem, inner=True, decay=self.inner.weight_decay)

    def inner_length(self, K: int) -> int:
        """Return the number of steps over which the inner schedule runs, in a run of K outer steps.

        That is K · T, or T if y `restarts`. Override it if your solver counts steps in another way.
        """
        return self.T if self.restarts else K * self.T

    def _length_of(self, level: str, K: int) -> int:
        return self.inner_length(K) if level == "inner" else K

    def _check_count(self, k: int, taken: int) -> None:
        """Raise InputError if `taken` shows that the inner schedule has the wrong length.

        Warn if it shows a solver with one loop that is given the batches of several steps.
        """
        K, T = self.run_length, self.T
        if T > 1 and taken == k:
            warnings.warn(
                f"{self.name} counts one step on y in each outer step, but with T={T} it is given "
                f"{T} batches for it, and pays for all that it reads. Set T=1.",
                stacklevel=3,
            )
        if K is None or k >= K or not self.inner.depends_on_length:
            return
        length = self.inner_length(K)
        if (length == T and taken) or (length == K * T and taken != k * T):
            raise InputError(
                f"{self.name}'s inner schedule runs over {length} steps, which does not fit "
                f"taken={taken} at k={k}. Set `restarts = True` in its class if y starts afresh in "
                "each outer step, or override `inner_length`."
            )

    def inner_steps(self, k: int, taken: int, extra: int = 0, on: str = "train") -> InnerSteps:
        """Return the training batches and step sizes of the T inner steps of outer step k.

        Args:
            k: The outer step, which decides the batches.
            taken: How many steps y has taken since it was initialised, which decides the step
                sizes. That is k · T if y is carried on, and 0 if it restarts.
            extra: How many further batches to append, each with the last step size.
            on: The set that the batches are drawn from, "train" or "val". Either is augmented as
                training samples are.
        """
        count, inner = self.T + extra, self.inner
        if k == 1:  # the first step at which ways of counting differ
            self._check_count(k, taken)
        steps = range(k * count, (k + 1) * count)
        batch = self.data.draw(on, inner.batch_size, steps, as_training=True)
        lrs = [inner.step_size(taken + min(t + 1, self.T)) for t in range(count)]
        vars(self)["inner_lr"] = lrs[-1]  # bypasses nn.Module's slow __setattr__
        if self.moments:
            self.moments.keep_only(taken)
        rule = inner.weight_decay, self.moments, taken, self._compiled
        return InnerSteps(batch, lrs, len(batch) // count, *rule)

    def outer_batch(self, k: int) -> Batch:
        """Return the validation batch of outer step `k`."""
        return self.data.draw("val", self.outer.batch_size, range(k, k + 1))

    def finish_step(self) -> None:
        """End step k without an optimizer step, and reset the control's x."""
        if self.moments and not self.moments.states:
            raise InputError(
                f"{self.name} does not step y by `descend`, so it has no inner momentum, Adam or "
                "clipping. Set inner.optimizer=sgd, inner.momentum=0 and inner.clip=null."
            )
        self.hold_control(self.x)
        super().finish_step()

    def hold_control(self, x: Params) -> None:
        """Reset the control's entries of `x` to their start, in place. Each step ends with this."""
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
        if not self.learns_x:
            return super().measurements()
        return [*super().measurements(), *self.problem.measurements()]

    def statements(self) -> dict[str, Callable[[Any], Any]]:
        return self.problem.statements()

    def constants(self) -> Constants | None:
        return self.problem.constants(self.data)

    @property
    def perturbed_batch_size(self) -> int | None:
        return self.outer.batch_size
