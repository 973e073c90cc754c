# Autograd through the last steps of the inner loop.
_target_: bistable.hypergradients.truncated.Truncated
steps: 4  # the number of inner steps to differentiate through
