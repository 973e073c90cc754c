# @package _global_
# x holds one logit for each group of training samples, and y is the model.
defaults:
  - override /optimizer: adam
  - override /hypergradient: forward

problem:
  _target_: bistable.plugins.language.source_weights.SourceWeights
figure: sources
control: true
T: 10
inner:
  lr: 0.1
  batch_size: 32
outer:
  lr: 0.05
  batch_size: 32
