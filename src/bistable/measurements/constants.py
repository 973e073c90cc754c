"""The properties of a loss that the theory's bounds assume."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Constants:
    """Properties of the measured loss that hold jointly in all parameters, for every sample.

    None stands for a property that does not hold, or is not known to.

    Args:
        lipschitz: A bound L on the norm of the gradient.
        smooth: The gradient's Lipschitz constant ℓ.
        holder: The exponent and the constant (α, τ), if the gradient is Hölder continuous.
        gradient_at_zero: sup ‖∂f(0; z)‖ over the samples z, which is needed if α = 0.
        convex: Whether the loss is convex.
        non_negative: Whether the loss is never below zero.
        exact: Whether these properties are proven, and not estimated.
    """

    lipschitz: float | None = None
    smooth: float | None = None
    holder: tuple[float, float] | None = None
    gradient_at_zero: float | None = None
    convex: bool = False
    non_negative: bool = False
    exact: bool = True
