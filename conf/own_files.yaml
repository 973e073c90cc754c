# @package _global_
# The settings that data=table, arrays and folder bring. x trains on all validation rows, and five
# folds measure whether it overfits them.
folds: 5
swap: null
control: null
outer:
  lr: 100.0  # at the paper's 5, the samples' weights hardly move in 200 steps
