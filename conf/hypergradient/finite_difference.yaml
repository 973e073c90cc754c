# Through the last inner step, by a central difference. It needs no second derivative.
_target_: bistable.hypergradients.finite_difference.FiniteDifference
radius: 0.01  # how far y is moved to either side
