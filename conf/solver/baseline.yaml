# Plain training of the problem's model: K · T steps on the other solvers' splits and batches.
_target_: bistable.solvers.baseline.Baseline
kind: uniform  # equal weights (uniform), val_only, oracle (no wrong labels) or inverse_frequency
