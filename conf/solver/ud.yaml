# Unrolled differentiation takes T inner steps from the same start every time, then one outer step.
_target_: bistable.solvers.ud.UD
