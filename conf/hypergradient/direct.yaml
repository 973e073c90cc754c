# The partial derivative of f in x, which ignores how y depends on x. The paper prints this one.
_target_: bistable.hypergradients.direct.Direct
