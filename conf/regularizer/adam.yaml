# @package _global_
# Adam at its usual step size.
defaults:
  - override /optimizer: adam

inner:
  lr: 0.001
