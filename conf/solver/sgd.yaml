# @package _global_
# Ordinary training with no outer level: K steps by the `optimizer`, with the settings of `inner`.
defaults:
  - override /problem: classification

solver:
  _target_: bistable.solvers.sgd.SGD
  tikhonov: 0.0  # λ of the term λ‖w‖²
  radius: null  # project onto the ball of this radius
  average: false  # output the averaged iterate, and not the last
  rate: null  # take a theorem's step sizes: `convex` B/(ρ√K), or `strongly_convex` 1/(2λt)
  excess_loss: false  # measure how far the risk is above its minimum; a `rate` implies this
T: 1
K: 1000
figure: curves
folds: 0
inner:
  lr: 0.1
