# Trains the model on its loss, with no outer level, for solver=sgd and solver=exact.
_target_: bistable.problems.classification.Classification
