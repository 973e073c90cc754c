# @package _global_
# Batch normalization of the hidden layer.
model:
  batch_norm: true
