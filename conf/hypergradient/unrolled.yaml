# Autograd through all inner steps.
_target_: bistable.hypergradients.unrolled.Unrolled
segment: null  # recompute in segments of this many steps, to save memory
