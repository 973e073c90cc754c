# The residual networks of He et al. (2016) for CIFAR-10. They take images of any size.
_target_: bistable.models.zoo.resnet.ResNet
depth: 20  # the number of layers, 6n + 2: 8, 14, 20, 32, 44, 56, 110, ...
width: 16  # the channels of the first stage; the other two have twice and four times as many
