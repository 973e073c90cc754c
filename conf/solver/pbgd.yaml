# @package _global_
# PBGD needs only first derivatives. It adds a penalty γ on g to f. y sees the validation set.
solver:
  _target_: bistable.solvers.pbgd.PBGD
  penalty: 4.0  # γ at the end of the ramp
  ramp: 100  # the number of steps in which γ rises from 0
  auxiliary_lr: null  # the step size of the auxiliary model that minimises g; null is inner.lr
T: 1
