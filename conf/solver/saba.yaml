# @package _global_
# SABA is SOBA with SAGA's variance reduction, which keeps tables of past derivatives.
solver:
  _target_: bistable.solvers.saba.SABA
T: 1
inner:
  batch_size: 200  # the tables have a row for each batch
outer:
  batch_size: 200
