# CIFAR-10, downloaded to data.root if it is not there. Each repeat draws its validation set from
# the 50,000 training images, and is tested on the official test images.
n_train: null  # the size of the training set; null is all that the validation sets leave
n_val: 1000  # the size of the validation set
n_test: null  # the size of the test set; null is all 10,000 test images
noise: 0.0  # the fraction of training labels that are redrawn
source:
  _target_: bistable.data.datasets.cifar.cifar10
  root: ${data.root}
