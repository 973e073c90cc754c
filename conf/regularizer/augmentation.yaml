# @package _global_
# Random shifts of up to two pixels.
model:
  shift: 2
