# A torch Dataset of pairs (input, target). Its arguments go in as +data.source.NAME=VALUE.
allow: []  # doubts about the data to overrule, such as [placeholders]; a refusal names its own
n_train: null  # null is all that the other sets leave
n_val: null  # null is a tenth of the samples, and a twin takes as many again
n_test: null  # null is a tenth of the samples
noise: 0.0  # users' labels stay as they are
source:
  _target_: ???  # the class or function that makes it, as data.source._target_=mine.Set
