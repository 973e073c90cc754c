"""What a solver needs to know about a problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor

from bistable.core.constructors import RecordsArguments
from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.data.samples import Source
from bistable.measurements.columns import Measurement
from bistable.measurements.constants import Constants
from bistable.measurements.learned import Learned
from bistable.models.network import networks_of


class Problem(RecordsArguments, ABC):
    """A bilevel problem: x minimises the mean of f, while y minimises the mean of g.

    x and y are dictionaries of tensors. In the losses every tensor, the batch's too, has a
    leading axis of replicas, which must not be mixed. f has a value for each sample, (replicas,
    samples). g may have those too, or any number of terms that are averaged, or just (replicas,).
    """

    #: Whether g is strongly convex in y, so that implicit estimators need no damping.
    strongly_convex = False
    #: Where random search draws the entries of x, unless it is told.
    search_range = (-5.0, 5.0)
    #: Attributes that checkpoints leave out, such as caches and large constants.
    unsaved: tuple[str, ...] = ()
    #: Whether `compile=true` can trace its losses.
    compiles = True

    def source(self, source: Source) -> Source:
        """What `Replicas` draws from, if the problem's samples are made from those of the data."""
        return source

    def prepare(self, data: Replicas) -> None:
        """Called once, before all below."""

    def join(self, solver: Any) -> None:
        """Sees the solver's `T`, `inner`, `outer` and any `hypergradient`, and may refuse them."""

    @abstractmethod
    def start(self, data: Replicas) -> tuple[Params, Params]:
        """(x, y) of one replica, without the leading axis. PyTorch's generator is seeded for it."""

    @abstractmethod
    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """g on training samples."""

    @abstractmethod
    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """f on validation samples."""

    def score(self, x: Params, y: Params, batch: Batch) -> dict[str, Tensor]:
        """What an evaluation averages over each set: `loss`, which is f, and any others.

        A key `error` becomes the columns `train_error`, `val_error` and `test_error`.
        """
        return {"loss": self.outer_loss(x, y, batch)}

    def check_model(self, y: Params, second_order: bool) -> list[str]:
        """Raise `InputError` if a solver would get wrong derivatives. Returns any cautions."""
        return [
            text for each in networks_of(self) for text in each.check(y if second_order else ())
        ]

    def constants(self, data: Replicas) -> Constants | None:
        """The constants of f. Without them, the theory is checked with estimates."""
        return None

    def sample_weights(self, x: Params, y: Params, batch: Batch) -> Tensor | None:
        """The weight of each training sample, if g has one. It brings `auroc`, and cleaning."""
        return None

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        """What `learned.csv` and the report show of x, by title."""
        return {}

    def measurements(self) -> list[Measurement]:
        """Functions of the solver that each evaluation calls, beside the solver's own."""
        return []

    def statements(self) -> dict[str, Callable[[Any], Any]]:
        """Theory about this problem, beside that about the solver."""
        return {}
