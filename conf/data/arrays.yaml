# Your own data, as NumPy arrays.
defaults: [/own_files, _self_]  # five folds, and no test set unless one is given

train: null  # the NPZ or NPY file whose labels may be wrong
val: null  # the NPZ or NPY file whose labels are trusted
test: null  # the NPZ or NPY file for the final scores (optional)
inputs: null  # the array of inputs; null finds X, inputs, embeddings or features
label: null  # the array of classes; null finds y, labels or targets
id: null  # the array that names the rows; null names them by their position
trusted: null  # an array of `train` that marks trusted rows, in place of `val`
document: null  # an array that says which rows belong together, such as patients' ids
task: null  # classification or regression; null is classification
standardise: true  # false leaves the inputs as they were saved, which token ids need
verbatim: false  # true takes labels as written, so that a and A differ
allow: []  # checks of the data to overrule, as their errors name them, such as [extremes,copies]
holdout: 0.2  # if nothing is trusted, the random fraction of `train` that is used as `val`
n_train: null  # how many training samples to use; null is all of them
n_val: null  # how many trusted samples to use; null is all of them
n_test: null  # how many test samples to use; null is all of them
noise: 0.0  # the fraction of training labels to redraw; 0 leaves your labels as they are
source:  # reads the files as docs/data-files.md describes
  _target_: bistable.plugins.files.arrays.read_arrays
  seed: ${seed}
  train: ${data.train}
  val: ${data.val}
  test: ${data.test}
  inputs: ${data.inputs}
  label: ${data.label}
  id: ${data.id}
  trusted: ${data.trusted}
  document: ${data.document}
  task: ${data.task}
  standardise: ${data.standardise}
  verbatim: ${data.verbatim}
  allow: ${data.allow}
  holdout: ${data.holdout}
  root: ${data.root}
