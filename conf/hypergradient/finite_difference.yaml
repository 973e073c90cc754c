# Approximates `forward` by a central difference. It needs first derivatives alone.
_target_: bistable.hypergradients.finite_difference.FiniteDifference
radius: 0.01  # how far y is moved to either side
guarded: true  # refuse a difference that is mere rounding; under Adam, skip unused parameters
