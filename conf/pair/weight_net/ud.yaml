# @package _global_
# y must be trained within one inner loop.
T: 32
inner:
  lr: ${by_task:0.6,0.1}
