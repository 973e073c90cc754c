# The value of hypergradient=unrolled, by the fastest way that applies to the problem and the model.
_target_: bistable.hypergradients.auto.Auto
