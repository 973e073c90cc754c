# Your own LightningDataModule, as docs/datasets.md describes. Its arguments go in as
# +data.source.NAME=VALUE.
#
# Files get five folds and a control, which makes seven copies of each repeat. That is dear for a
# deep network, so here each repeat has only its twin, which takes half of the validation set.
# swap=false trains a single copy on all of it, and swap=false folds=5 control=true is as for files.
allow: []  # checks of the data to overrule, as their errors name them, such as [placeholders]
workers: 0  # processes that load and transform items ahead; results do not depend on their number
n_train: null  # how many training samples to use; null is all of them
n_val: null  # how many validation samples to use; null is all that a twin leaves
n_test: null  # how many test samples to use; null is all of them
noise: 0.0  # the fraction of training labels to redraw; 0 leaves your labels as they are
source:
  _target_: ???  # the class or function that makes it, as data.source._target_=mine.Module
