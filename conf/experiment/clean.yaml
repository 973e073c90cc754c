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
  method: scores  # or weights, which ranks the labels by their learned weights alone
  threshold: 0.5  # a label with a lower score is flagged; or a lower weight, if a model disputes it
  refit:  # how the final model and the baselines are trained, with Adam
    lr: null  # falls linearly to zero; null tries 0.005 to 0.5 on held-out training samples
    label_smoothing: 0.1  # softens the wrong labels that remain
    batch_size: 128  # samples in a step
    epochs: null  # passes over the samples; null takes 15, within 300 to 6000 steps
