# The exact derivative through the last inner step, by forward mode.
_target_: bistable.hypergradients.forward.Forward
