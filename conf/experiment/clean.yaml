# @package _global_
# Find wrong labels, train a final model without them, and compare it with the baselines.
# bistable.clean reads this file too.
defaults:
  - override /optimizer: adam

figure: clean
folds: 0
K: null
T: 8
repeats: 3
swap: false
sampling: epochs
inner:
  lr: 0.1
  batch_size: 64
outer:
  lr: 0.05
  batch_size: 1024
clean:
  method: scores  # rank labels by cross-fitted `scores`, or by their learned `weights` alone
  # With method=weights, a label is flagged if its weight is lower and a model disputes it.
  threshold: 0.5  # a label with a lower score is flagged
  refit:  # how the final model and the baselines are trained, with Adam
    # With lr=null, step sizes from 0.005 to 0.5 are tried on held-out training samples.
    lr: null  # the first step size, which falls linearly to zero
    label_smoothing: 0.1  # softens the wrong labels that remain
    batch_size: 128  # samples in a step
    epochs: null  # passes over the samples; null takes 15, but between 300 and 6000 steps
