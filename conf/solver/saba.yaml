# @package _global_
# SOBA with tables that cancel the noise of the batches.
solver:
  _target_: bistable.solvers.saba.SABA
T: 1
inner:
  lr: 0.1
  batch_size: 200
outer:
  lr: 100.0
  batch_size: 200
