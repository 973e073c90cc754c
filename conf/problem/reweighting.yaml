# x weights the training samples, and y is the model.
_target_: bistable.problems.reweighting.Reweighting
