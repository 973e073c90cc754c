# A fast way to the same value as hypergradient=unrolled, for reweighting with at most one hidden
# layer.
_target_: bistable.plugins.fastpath.lowrank.LowRank
block_rows: null  # a number selects the PyTorch version, with at most so many samples in a block
