# The images of mnist at 14 × 14 pixels, downloaded to data.root if they are not there.
source:
  _target_: bistable.data.datasets.small_digits.small_mnist
  root: ${data.root}
