# @package _global_
# Batches that suit batch normalization, and no twin, which would take half of the training samples.
repeats: 3
swap: false
eval_every: 250
inner:
  batch_size: 64
