# The value of unrolled, for reweighting with at most one hidden layer.
_target_: bistable.plugins.fastpath.lowrank.LowRank
block_rows: null  # a number takes the PyTorch version, with at most so many samples in a block
