# @package _global_
# MEHA needs only first derivatives, and has one loop. It penalises g's distance from its Moreau
# envelope. y sees the validation set.
solver:
  _target_: bistable.solvers.meha.MEHA
  gamma: 100.0  # the envelope's γ; the smaller it is, the closer the auxiliary model stays to y
  penalty: 1.0  # c at the start; f is divided by it
  growth: 0.25  # c grows like k to this power
  auxiliary_lr: null  # the step size of the auxiliary model; null is inner.lr
T: 1
