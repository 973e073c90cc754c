# @package _global_
# One inner step, as is usual for deep networks, on batches that suit batch normalization. There are
# few replicas, since each holds the activations of its batches in memory.
K: 1000
T: 1
repeats: 3
swap: false
eval_every: 250
problem:
  normalize: true
inner:
  lr: 0.1
  batch_size: 64
outer:
  batch_size: 64
