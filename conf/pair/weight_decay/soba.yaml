# @package _global_
# Falling step sizes would have to start too large for a regression.
inner:
  schedule: constant
outer:
  schedule: constant
