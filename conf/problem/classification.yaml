# The model under the cross-entropy, for solver=sgd and solver=exact.
_target_: bistable.problems.classification.Classification
