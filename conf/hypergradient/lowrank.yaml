# The value of unrolled, for reweighting with at most one hidden layer.
_target_: bistable.hypergradients.lowrank.LowRank
block_rows: null  # the most samples in a block of steps; null suits the model
