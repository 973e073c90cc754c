"""What a solver needs to know about a problem."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.models.params import Params


@dataclass(frozen=True, kw_only=True)
class Constants:
    """What holds for the measured loss, jointly in all parameters and for every sample.

    None stands for a property that does not hold, or is not known to.

    Attributes:
        lipschitz: A bound L on the norm of the gradient.
        smooth: The gradient's Lipschitz constant ℓ.
        holder: (α, τ), if the gradient is Hölder continuous.
        gradient_at_zero: sup ‖∂f(0; z)‖ over the samples, which α = 0 needs.
        exact: Whether these are proven, and not estimated.
    """

    lipschitz: float | None = None
    smooth: float | None = None
    holder: tuple[float, float] | None = None
    gradient_at_zero: float | None = None
    convex: bool = False
    non_negative: bool = False
    exact: bool = True


class Problem(ABC):
    """A bilevel problem: x minimises the mean of f, while y minimises the mean of g.

    x and y are dictionaries of tensors. In the losses every tensor, the batch's too, has a
    leading axis of replicas, which must not be mixed. Losses are per sample: (replicas, samples).
    """

    #: Whether g is strongly convex in y, so that implicit estimators need no damping.
    strongly_convex = False

    def prepare(self, data: Replicas) -> None:  # noqa: B027
        """Called once, before all else."""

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
        """What an evaluation averages: `loss`, which is f, and for classifiers `error`."""
        return {"loss": self.outer_loss(x, y, batch)}

    def constants(self, data: Replicas) -> Constants | None:
        """The constants of f. Without them, the theory is checked with estimates."""
        return None
