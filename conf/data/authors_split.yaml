# @package _global_
# The one split of MNIST that Zhang et al. very probably used, downloaded to data.root if need be.
data:
  noise: 0.0  # it comes with its wrong labels
  source:
    _target_: bistable.plugins.papers.authors_digits.authors_digits
    root: ${data.root}
swap: false  # it has no second validation set
