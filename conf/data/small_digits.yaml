# The images of mnist10k at 14 × 14 pixels.
source:
  _target_: bistable.data.datasets.small_digits.small_digits
