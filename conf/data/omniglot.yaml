# Omniglot's handwritten characters, downloaded to data.root if they are not there.
size: 28  # drawings are scaled to size x size pixels
rotations: true  # each character that is not novel gives four classes, one for each quarter turn
channels: 1  # 3 repeats the grey channel, for models that expect colour
source:
  _target_: bistable.data.datasets.omniglot.omniglot
  root: ${data.root}
  size: ${data.size}
  rotations: ${data.rotations}
  channels: ${data.channels}
