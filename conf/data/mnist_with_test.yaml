# MNIST with test samples from its test file, for comparing with published errors.
channels: 1  # 3 repeats the grey channel, for models that expect colour
source:
  _target_: bistable.data.datasets.mnist.mnist_with_test
  root: ${data.root}
  channels: ${data.channels}
