# L2RW weights each sample of a batch by how well its gradient agrees with a validation batch's.
_target_: bistable.solvers.l2rw.L2RW
