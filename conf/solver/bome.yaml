# @package _global_
# BOME needs only first derivatives. It descends f while it makes g fall. y sees the validation set.
solver:
  _target_: bistable.solvers.bome.BOME
  eta: 0.5  # the larger this is, the faster g must fall
T: 10
