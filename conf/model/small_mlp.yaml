# A quarter of the paper's width, for runs with many replicas.
_target_: bistable.models.zoo.mlp.MLP
hidden: [64]  # the widths of the hidden layers
activation: elu  # elu, relu or tanh
init_scale: 1.0  # multiplies PyTorch's initial weights
dropout: 0.0  # the dropout rate after each activation
batch_norm: false  # batch normalization before each activation
shift: 0  # data augmentation: moves training images by up to this many pixels
