# @package _global_
# y takes one step for each of x, and must keep up with it.
K: 1500
eval_every: 300
outer:
  lr: 0.003
