# @package _global_
# The inner steps are those of TSGD. There are no shares to draw.
figure: curves
inner:
  optimizer: adamw
  lr: 0.003
