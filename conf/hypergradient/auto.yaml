# Uses hypergradient=lowrank where that applies, and otherwise hypergradient=unrolled.
_target_: bistable.hypergradients.auto.Auto
