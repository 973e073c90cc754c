defaults: [/own_files, _self_]  # five folds, and no test set unless one is given

train: null  # the NPZ or NPY file whose labels may be wrong
val: null  # the NPZ or NPY file whose labels are trusted
test: null  # the NPZ or NPY file for the final scores (optional)
inputs: null  # the array of inputs; null finds X, inputs, embeddings or features
label: null  # the array of classes; null finds y, labels or targets
id: null  # the array that names the rows; without one they go by their place
trusted: null  # an array of `train` that marks trusted rows, in place of `val`
document: null  # an array that says which rows belong together, such as the patient's
task: null  # regression predicts numbers; null and classification predict classes
standardise: true  # false leaves the inputs as they were saved, as token ids need
verbatim: false  # true takes labels as written, so that a and A differ
allow: []  # doubts about the data to overrule, such as [extremes,copies]; a refusal names its own
holdout: 0.2  # with no trusted samples, the random share of `train` that stands in for them
n_train: null  # how many training samples to use; null is all of them
n_val: null  # the same for trusted samples
n_test: null  # the same for test samples
noise: 0.0  # users' labels stay as they are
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
