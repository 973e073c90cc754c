defaults: [/own_files, _self_]  # five folds, and no test set unless one is given

train: null  # the folder of class folders whose labels may be wrong
val: null  # the folder of class folders whose labels are trusted
test: null  # the folder of class folders for the final scores (optional)
document: null  # `folder` says that the images in one sub-folder of a class belong together
size: 32  # images are scaled and cropped to size x size pixels
channels: 3  # 3 for colour, 1 for grey
embed: null  # a timm model whose features become the inputs; it sees at least 128 pixels
verbatim: false  # true takes labels as written, so that a and A differ
allow: []  # doubts about the data to overrule, such as [images,copies]; a refusal names its own
holdout: 0.2  # with no trusted samples, the random share of `train` that stands in for them
n_train: null  # how many training samples to use; null is all of them
n_val: null  # the same for trusted samples
n_test: null  # the same for test samples
noise: 0.0  # users' labels stay as they are
source:  # reads the files as docs/data-files.md describes
  _target_: bistable.plugins.files.folder.read_folder
  seed: ${seed}
  train: ${data.train}
  val: ${data.val}
  test: ${data.test}
  document: ${data.document}
  size: ${data.size}
  channels: ${data.channels}
  embed: ${data.embed}
  verbatim: ${data.verbatim}
  allow: ${data.allow}
  holdout: ${data.holdout}
  root: ${data.root}
