# MNIST's 60,000 training images, downloaded to data.root if they are not there.
channels: 1  # 3 repeats the grey channel, for models that expect colour
source:
  _target_: bistable.data.datasets.mnist.mnist
  root: ${data.root}
  channels: ${data.channels}
