"""The base class of bilevel problems: two losses and a starting point."""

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
    """A bilevel problem: x minimises the mean of the outer loss f, and y that of the inner loss g.

    A subclass writes `start`, `inner_loss` and `outer_loss`. The other methods are optional.

    x and y are dictionaries of tensors. In every method but `start`, each tensor of x, of y and of
    the batch has a leading axis of replicas. The replicas are independent runs, so never sum or
    average over that axis.
    """

    #: Whether g is strongly convex in y, so that implicit estimators need no damping.
    strongly_convex = False
    #: The interval from which random search draws the entries of x by default.
    search_range = (-5.0, 5.0)
    #: Attributes that checkpoints leave out, such as caches and large constants.
    unsaved: tuple[str, ...] = ()
    #: Whether `compile=true` can trace its losses.
    compiles = True

    def source(self, source: Source) -> Source:
        """Return what `Replicas` should draw from. By default that is the data themselves.

        Override it if the problem's samples are made from those of the data, as few-shot tasks are.

        Args:
            source: The data's `Samples` or `Population`.
        """
        return source

    def prepare(self, data: Replicas) -> None:
        """Set the problem up. A solver calls this once, before any of the methods below.

        Args:
            data: The replicas' sets, with their `input_shape`, `num_classes` and sizes.
        """

    def join(self, solver: Any) -> None:
        """Read the solver's settings, and raise InputError if they do not suit this problem.

        Args:
            solver: The solver that is being built. It has `T`, `inner`, `outer` and perhaps
                `hypergradient`, but no x or y yet.
        """

    @abstractmethod
    def start(self, data: Replicas) -> tuple[Params, Params]:
        """Return the initial (x, y) of one replica, without the leading axis.

        PyTorch's generator is seeded for that replica.

        Args:
            data: The sets, of which this call sees only that replica's samples.
        """

    @abstractmethod
    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """Return g, shaped (replicas, samples), (replicas,) or (replicas, ...).

        Solvers average it over all axes but the first.

        Args:
            x: The outer variable.
            y: The inner variable.
            batch: Training samples.
        """

    @abstractmethod
    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        """Return f on each sample, shaped (replicas, samples).

        Args:
            x: The outer variable.
            y: The inner variable.
            batch: Validation samples, or in an evaluation those of any set.
        """

    def score(self, x: Params, y: Params, batch: Batch) -> dict[str, Tensor]:
        """Return the scores that an evaluation averages over each set, each (replicas, samples).

        The key `loss` is required, and is f. A further key such as `error` becomes the columns
        `train_error`, `val_error` and `test_error`.

        Args:
            x: The outer variable.
            y: The inner variable.
            batch: Samples of any set.
        """
        return {"loss": self.outer_loss(x, y, batch)}

    def check_model(self, y: Params, second_order: bool) -> list[str]:
        """Raise `InputError` if a solver would get wrong derivatives, and return any warnings.

        Args:
            y: The inner variable at the start.
            second_order: Whether the solver takes second derivatives in y.
        """
        return [
            text for each in networks_of(self) for text in each.check(y if second_order else ())
        ]

    def constants(self, data: Replicas) -> Constants | None:
        """Return the Lipschitz and smoothness constants of f on `data`, or None if unknown.

        Without them, the theory's bounds are checked with estimated constants.
        """
        return None

    def sample_weights(self, x: Params, y: Params, batch: Batch) -> Tensor | None:
        """Return each sample's weight in g, (replicas, samples), or None if g has no weights.

        The metric `auroc` and cleaning need these weights.

        Args:
            x: The outer variable.
            y: The inner variable.
            batch: Training samples.
        """
        return None

    def learned(self, x: Params, y: Params) -> dict[str, Learned]:
        """Return what `learned.csv` and the report show of x, by title.

        Each entry is a table {name: values}, a curve {number: values} or a picture (replicas,
        height, width). The values have one number for each replica.

        Args:
            x: The outer variable of the originals.
            y: The inner variable of the originals.
        """
        return {}

    def measurements(self) -> list[Measurement]:
        """Return further functions that each evaluation calls with the solver.

        Each returns a dictionary of columns, with one value for each repeat.
        """
        return []

    def statements(self) -> dict[str, Callable[[Any], Any]]:
        """Return your own theoretical statements, by name, for `bounds.check=true` to check.

        Each is a function from `Evidence` to a `Statement`.
        """
        return {}
