# @package _global_
# x holds the logarithms of the penalties on the model y.
defaults:
  - override /optimizer: adam

problem:
  _target_: bistable.problems.weight_decay.WeightDecay
  per: layer  # one penalty for the whole `model`, for each `layer`, or for each `parameter`
  start_at: -7.0  # the log-penalties at the start; random search draws within 5 of it
  ceiling: 0.25  # penalties level off below ceiling / inner.lr; null lets them grow
figure: curves
T: 8
inner:
  lr: 0.1
  batch_size: 64
outer:
  lr: 0.05
  batch_size: 256
