# @package _global_
# A quarter of the batch size, for as many steps.
inner:
  batch_size: 8
