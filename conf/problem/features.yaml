# @package _global_
# y is the model's last linear layer, and x all the layers below it.
problem:
  _target_: bistable.problems.features.Features
inner:
  lr: 0.05
outer:
  lr: 0.05
data:
  noise: 0.0
