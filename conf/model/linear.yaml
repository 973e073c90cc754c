# Softmax regression, which is convex and has known constants.
_target_: bistable.models.zoo.mlp.MLP
hidden: []  # no hidden layer
init_scale: 1.0  # multiplies PyTorch's initial weights
