# @package _global_
# Half of the hidden units dropped.
model:
  dropout: 0.5
