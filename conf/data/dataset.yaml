# A torch Dataset of pairs (input, target). Its arguments go in as +data.source.NAME=VALUE.
allow: []  # checks of the data to overrule, as their errors name them, such as [placeholders]
n_train: null  # the size of the training set; null is all that the other sets leave
n_val: null  # the size of the validation set; null is a tenth, and a twin takes another tenth
n_test: null  # the size of the test set; null is a tenth of the samples
noise: 0.0  # the fraction of training labels to redraw; 0 leaves your labels as they are
source:
  _target_: ???  # the class or function that makes the Dataset, as data.source._target_=mine.Set
