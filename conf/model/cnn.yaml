_target_: bistable.models.zoo.cnn.CNN
channels: [8, 16]  # of each strided convolution
dropout: 0.1  # before the linear head
