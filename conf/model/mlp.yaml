_target_: bistable.models.zoo.mlp.MLP
hidden: [256]  # the widths of the hidden layers
activation: elu  # or relu, tanh
init_scale: 1.0  # times PyTorch's initialisation
dropout: 0.0  # after each activation
batch_norm: false  # before each activation
shift: 0  # data augmentation: moves training images by up to this many pixels
