# lowrank where it applies, and otherwise unrolled.
_target_: bistable.hypergradients.auto.Auto
