"""The properties of a loss that statements assume."""

from dataclasses import dataclass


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
