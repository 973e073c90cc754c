_target_: bistable.models.zoo.cnn.CNN
channels: [8, 16]  # the output channels of each strided convolution
dropout: 0.1  # the dropout rate before the linear head
