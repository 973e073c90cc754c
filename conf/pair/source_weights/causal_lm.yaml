# @package _global_
# These sizes are small, since each replica holds the activations of a batch in memory.
K: 80
repeats: 3
eval_every: 20
inner:
  batch_size: 8
outer:
  batch_size: 8
