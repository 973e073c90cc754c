"""Groups of settings that validate themselves, on the command line and in Python alike."""

import math
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    GetPydanticSchema,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)
from pydantic.dataclasses import dataclass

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


@dataclass(frozen=True, config=STRICT, kw_only=True)
class Level:
    """The settings of the gradient steps on one level, inner or outer.

    `optimizer`, `momentum`, `betas` and `eps` apply to the inner level of a bilevel solver. Any
    other level is stepped by the solver's own `optimizer`.

    Args:
        lr: The step size, before the schedule is applied.
        batch_size: The number of samples in a batch. None takes the whole set at every step.
        weight_decay: The coefficient of the weight decay.
        schedule: How the step size falls with the step n: not at all, as 1/n, or as 1/√n.
        optimizer: The update rule.
        momentum: The momentum of SGD.
        betas: The decay rates of Adam's two moving averages.
        eps: The term that Adam adds to its denominator.
    """

    lr: NonNegativeFloat
    batch_size: PositiveInt | None = 8
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "inverse", "inverse_sqrt"] = "constant"
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: Decay = 0.0
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8

    @property
    def plain(self) -> bool:
        """Return whether the steps are SGD without momentum, which keeps no state."""
        return self.optimizer == "sgd" and not self.momentum

    @property
    def decoupled(self) -> bool:
        """Return whether weight decay bypasses the optimizer, and so is no term of the loss."""
        return self.optimizer == "adamw" and self.weight_decay > 0

    def step_size(self, n: int) -> float:
        """Return lr, lr/n or lr/√n, according to the schedule.

        Args:
            n: The number of the step, counted from 1.
        """
        divisors = {"constant": 1, "inverse": n, "inverse_sqrt": math.sqrt(n)}
        return self.lr / divisors[self.schedule]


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
