# Autograd through the end of the inner loop.
_target_: bistable.hypergradients.truncated.Truncated
steps: 4  # how many of the last inner steps
