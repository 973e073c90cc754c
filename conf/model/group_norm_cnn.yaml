# No sample affects another in it, as few-shot tasks need.
_target_: bistable.models.zoo.group_norm_cnn.GroupNormCNN
channels: [32, 32, 32]  # of each strided convolution
