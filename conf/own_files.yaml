# @package _global_
# What tables, arrays and folders bring: x trains on all validation rows, and folds watch it.
folds: 5
swap: null
control: null
outer:
  lr: 100.0  # at the paper's 5, the samples' weights hardly move in 200 steps
