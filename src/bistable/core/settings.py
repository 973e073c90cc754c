"""Groups of settings that check themselves, for the command line and for Python alike."""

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
# Annotates an argument that is not checked.
AS_IS = GetPydanticSchema(lambda _, handler: handler(Any))
Share = Annotated[float, Field(ge=0, le=1)]
#: The largest that PyTorch takes.
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Decay = Annotated[float, Field(ge=0, lt=1)]
#: The one `precision` of a trainer that changes how a model computes.
HALF = "bf16-mixed"
Sampling = Literal["uniform", "epochs"]


@dataclass(frozen=True, config=STRICT, kw_only=True)
class Level:
    """The steps of one level. A `batch_size` of None takes the whole set at every step.

    `optimizer`, `momentum`, and Adam's `betas` and `eps` are for the inner level of a bilevel
    solver. Any other level is stepped by the solver's own `optimizer`.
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
        """Whether its steps keep no state."""
        return self.optimizer == "sgd" and not self.momentum

    @property
    def decoupled(self) -> bool:
        """Whether its weight decay bypasses the optimizer, and so is no term of the loss."""
        return self.optimizer == "adamw" and self.weight_decay > 0

    def step_size(self, n: int) -> float:
        """The size of step n, counted from 1: c, c/n or c/√n."""
        return self.lr / {"constant": 1, "inverse": n, "inverse_sqrt": math.sqrt(n)}[self.schedule]


@dataclass(frozen=True, config=STRICT, kw_only=True)
class Split:
    """How a repeat draws its sets from a source; `conf/config.yaml` describes each field.

    A size of None takes all that the user's files offer.
    """

    n_train: PositiveInt | None = None
    n_val: PositiveInt | None = None
    n_test: PositiveInt | None = None
    noise: Share = 0.0
    noise_kind: Literal["uniform", "other", "pairs"] = "uniform"
    pairs: list[tuple[str, str]] | None = None
    imbalance: Annotated[float, Field(ge=1)] = 1.0
    max_norm: PositiveFloat | None = None
