# @package _global_
# x is a small network from a sample's loss to its weight, and y is the model.
defaults:
  - override /optimizer: adam

problem:
  _target_: bistable.problems.weight_net.WeightNet
  hidden: 100  # the width of that network
  integral: true  # g is the integral of the weight over the loss, as first-order solvers need
  normalize: false  # divide the weights by their mean over the batch, which deep networks need
T: 4
inner:
  lr: 0.1
  batch_size: 32
outer:
  lr: 0.02
  batch_size: 64
