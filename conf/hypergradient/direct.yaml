# The partial derivative of f for x, as the algorithms are printed.
_target_: bistable.hypergradients.direct.Direct
