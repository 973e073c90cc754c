# Two-timescale SGD takes T inner steps from where the last ones ended, then one outer step.
_target_: bistable.solvers.tsgd.TSGD
