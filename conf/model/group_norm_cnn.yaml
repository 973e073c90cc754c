# A CNN with GroupNorm, in which no sample affects another, as few-shot tasks need.
_target_: bistable.models.zoo.group_norm_cnn.GroupNormCNN
channels: [32, 32, 32]  # the output channels of each strided convolution
