# The first 10,000 images of MNIST's training file, which ship with the package.
channels: 1  # 3 repeats the grey channel, for models that expect colour
source:
  _target_: bistable.data.datasets.mnist.mnist10k
  channels: ${data.channels}
