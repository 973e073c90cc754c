# @package _global_
# The settings that data=table, arrays and folder bring. x trains on all validation rows, and five
# folds measure whether it overfits them.
folds: 5
swap: null
control: null
# ${for_tables:A,B} is A for the default network on a table or arrays, and otherwise B.
# docs/table-defaults.md has the exact rule. ${by_task:A,B} is B in a regression.
T: ${for_tables:10,32}
inner:
  lr: ${for_tables:${by_task:0.2,0.02},0.01}
  batch_size: ${for_tables:32,8}
outer:
  # At the paper's 5, the samples' weights hardly move in 200 steps.
  lr: ${for_tables:${by_task:200.0,50.0},100.0}
  batch_size: ${for_tables:32,8}
