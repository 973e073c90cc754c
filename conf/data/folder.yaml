# Your own images, in a folder for each class.
defaults: [/own_files, _self_]  # five folds, and no test set unless one is given

train: null  # the folder of class folders whose labels may be wrong
val: null  # the folder of class folders whose labels are trusted
test: null  # the folder of class folders for the final scores (optional)
document: null  # `folder` says that the images in one sub-folder of a class belong together
size: 32  # images are scaled and cropped to size x size pixels
channels: 3  # 3 for colour, 1 for grey
embed: null  # a timm model whose features become the inputs; it sees at least 128 pixels
verbatim: false  # true takes labels as written, so that a and A differ
allow: []  # checks of the data to overrule, as their errors name them, such as [images,copies]
holdout: 0.2  # if nothing is trusted, the random fraction of `train` that is used as `val`
n_train: null  # how many training samples to use; null is all of them
n_val: null  # how many trusted samples to use; null is all of them
n_test: null  # how many test samples to use; null is all of them
noise: 0.0  # the fraction of training labels to redraw; 0 leaves your labels as they are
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
