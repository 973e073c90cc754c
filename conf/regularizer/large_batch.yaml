# @package _global_
# Four times the batch size, for as many steps.
inner:
  batch_size: 128
