# @package _global_
# Drops half of the hidden units.
model:
  dropout: 0.5
