"""Groups of settings that validate themselves, on the command line and in Python alike."""

from copy import copy
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    ConfigDict,
    Field,
    GetPydanticSchema,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)
from pydantic.dataclasses import dataclass

from bistable.core.errors import InputError
from bistable.core.step_sizes import Scheduler, StepSizes, length_arguments

STRICT = ConfigDict(
    extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, arbitrary_types_allowed=True
)
# Annotates an argument that pydantic must not validate.
AS_IS = GetPydanticSchema(lambda _, handler: handler(Any))
#: A fraction between 0 and 1.
Fraction = Annotated[float, Field(ge=0, le=1)]
#: A random seed, up to the largest that PyTorch accepts.
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Decay = Annotated[float, Field(ge=0, lt=1)]
#: The one `precision` of a trainer that changes how a model computes.
HALF = "bf16-mixed"
Sampling = Literal["uniform", "epochs"]
ScheduleName = Literal["constant", "inverse", "inverse_sqrt", "cosine", "step"]


@dataclass(frozen=True, config=STRICT, kw_only=True)
class Level:
    """The settings of the gradient steps on one level, inner or outer.

    `optimizer`, `momentum`, `nesterov`, `betas` and `eps` apply to the inner level of a bilevel
    solver. Any other level is stepped by the solver's own `optimizer`.

    Args:
        lr: The step size, before the schedule is applied.
        batch_size: The number of samples in a batch. None takes the whole set at every step.
        weight_decay: The coefficient of the weight decay.
        schedule: How the step size falls with the step n: not at all, as 1/n, as 1/√n, by half a
            cosine wave, or by `gamma` at each of the `milestones`. It may also be a class or a
            function that builds a PyTorch scheduler from an optimizer. That is stepped once for
            each step, and gets the number of steps as `T_max`, `total_steps` or `total_iters` if
            it has such an argument.
        milestones: The fractions of the run after which `schedule="step"` lowers the step size.
        gamma: The factor by which it does so.
        warmup: The fraction of the run in which the step size rises linearly to `lr`. The schedule
            begins after that.
        clip: Each replica's gradient is scaled down to this norm, as by `clip_grad_norm_`, before
            the weight decay is added. None does not clip.
        optimizer: The update rule.
        momentum: The momentum of SGD.
        nesterov: Whether that momentum is Nesterov's.
        betas: The decay rates of Adam's two moving averages.
        eps: The term that Adam adds to its denominator.
    """

    lr: NonNegativeFloat
    batch_size: PositiveInt | None = 8
    weight_decay: NonNegativeFloat = 0.0
    schedule: ScheduleName | Scheduler = "constant"
    milestones: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.5, 0.75)
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.1
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0
    clip: PositiveFloat | None = None
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: Decay = 0.0
    nesterov: bool = False
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8

    # Checkpoints leave these out. `over` sets the first, and `step_size` fills the second.
    unsaved: ClassVar[tuple[str, ...]] = ("_length", "_step_sizes")

    @property
    def keeps_state(self) -> bool:
        """Return whether the update rule has momentum or is Adam's."""
        return self.optimizer != "sgd" or self.momentum > 0

    @property
    def plain(self) -> bool:
        """Return whether the steps are SGD without momentum or clipping."""
        return not self.keeps_state and self.clip is None

    @property
    def depends_on_length(self) -> bool:
        """Return whether the step sizes depend on how many steps there are in all."""
        if self.warmup:
            return True
        if callable(self.schedule):
            return bool(length_arguments(self.schedule))
        return self.schedule in ("cosine", "step")

    @property
    def decoupled(self) -> bool:
        """Return whether weight decay bypasses the optimizer, and so is no term of the loss."""
        return self.optimizer == "adamw" and self.weight_decay > 0

    def over(self, length: int | None) -> "Level":
        """Return a copy whose schedule runs over `length` steps. A solver calls this by itself."""
        level = copy(self)
        vars(level).update(_length=length, _step_sizes={})
        return level

    def step_size(self, n: int, length: int | None = None) -> float:
        """Return the size of a step, according to the warm-up and the schedule.

        Args:
            n: The number of the step, counted from 1.
            length: The number of steps in all. None takes what the solver has told this level.
        """
        length = length or vars(self).get("_length")
        by_length: dict[int | None, StepSizes] = vars(self).setdefault("_step_sizes", {})
        if length not in by_length:
            if not length and self.depends_on_length:
                raise InputError(
                    "This schedule or warm-up depends on the length of the run, which is unknown. "
                    "Give the Trainer its max_steps, or first call solver.set_run_length(K)."
                )
            by_length[length] = StepSizes(self, length if self.depends_on_length else None)
        return by_length[length](n)


@dataclass(frozen=True, config=STRICT, kw_only=True)
class Split:
    """How each repeat draws its training, validation and test sets from a data source.

    A size of None takes all that the user's files offer.

    Args:
        n_train: The number of training samples, after any thinning by `imbalance`.
        n_val: The number of validation samples.
        n_test: The number of test samples.
        noise: The fraction of training labels that is redrawn.
        noise_kind: Where a redrawn label comes from: all classes ("uniform"), the other classes
            ("other"), or the flips in `pairs` ("pairs").
        pairs: Label flips as (from, to). None sends each class to the next.
        classes: The only classes to use, by name or by number. They are numbered in this order.
            None uses all.
        balanced: Whether the validation and test sets have equally many samples of each class.
        imbalance: Gives the training set a long tail. The classes' sizes fall exponentially, and
            the last has 1/imbalance of the first's samples.
        thin_after_split: Draw `n_train` samples first, and then drop a random part of them for
            `imbalance`, as bistable did before version 0.4.
        augment: Whether the images of training batches are cropped and flipped at random.
        max_norm: Inputs with a larger norm are shrunk to this norm.
    """

    n_train: PositiveInt | None = None
    n_val: PositiveInt | None = None
    n_test: PositiveInt | None = None
    noise: Fraction = 0.0
    noise_kind: Literal["uniform", "other", "pairs"] = "uniform"
    pairs: list[tuple[str, str]] | None = None
    classes: list[str] | None = None
    balanced: bool = False
    imbalance: Annotated[float, Field(ge=1)] = 1.0
    thin_after_split: bool = False
    augment: bool = False
    max_norm: PositiveFloat | None = None
