# Your own torch Datasets of pairs (input, target), as docs/datasets.md describes. Give either
#   one for each set: +data.train._target_=mine.Train +data.val._target_=... +data.test._target_=...
#   or one to split:  data.source._target_=mine.Set
# Arguments go in as +data.train.NAME=VALUE. +data.plain._target_ names the samples of `train` or
# `source` without their random transforms, for scoring.
#
# Files get five folds and a control, which makes seven copies of each repeat. That is dear for a
# deep network, so here each repeat has only its twin, which takes half of a given validation set.
# swap=false trains a single copy on all of it, and swap=false folds=5 control=true is as for files.
allow: []  # checks of the data to overrule, as their errors name them, such as [placeholders]
workers: 0  # processes that load and transform items ahead; results do not depend on their number
n_train: null  # the size of the training set; null is all that the other sets leave
n_val: null  # the size of the validation set; null is half of `val`, or a tenth of `source`
n_test: null  # the size of the test set; null is all of `test`, or a tenth of `source`
noise: 0.0  # the fraction of training labels to redraw; 0 leaves your labels as they are
source:
  _target_: null  # the class or function that makes a single Dataset, which each repeat splits
