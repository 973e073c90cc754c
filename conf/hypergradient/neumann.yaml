# Implicit differentiation by a Neumann series, at the inner step size.
_target_: bistable.hypergradients.neumann.Neumann
iterations: 20  # the number of Hessian-vector products
damping: null  # added to the Hessian; null is 0 if the inner problem is strongly convex, else 1
samples: 256  # the Hessian is taken over the latest inner batches that hold this many samples
