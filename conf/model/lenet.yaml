# LeNet-5, with ReLU and max pooling.
_target_: bistable.models.zoo.lenet.LeNet
