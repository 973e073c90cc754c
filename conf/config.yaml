# The defaults are the setting of Zhang et al. (2024). An entry further down this list may override
# the keys of those above it.
defaults:
  - _self_
  - model: mlp
  - data: mnist10k
  - optimizer: sgd
  - hypergradient: auto
  - problem: reweighting
  - solver: tsgd
  - optional pair@_global_: ${problem}/${model}  # the sizes that suit this model there
  - optional pair: ${problem}/${solver}  # the step sizes of this solver on this problem
  - logger: wandb
  - trainer: default
  - callbacks: []
  - experiment: null
  - regularizer: null
  - override hydra/sweeper: grid
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: disabled

K: 200  # the number of outer steps; null derives it from `epochs` or `budget`
T: 32  # the number of inner steps in each outer step
# If K, epochs and budget are all null, a run takes 60 epochs, but between 200 and 4000 steps.
epochs: null  # the number of passes over the training set; typing it implies K=null
budget: null  # with K=null, the number of samples that the run may draw
seed: 0  # decides all randomness, together with each repeat's number
repeats: 5  # independent draws of the split, the label noise, the initialisation and the batches
# With eval_every=null, evaluations come every 100 steps. With folds they then come at every step at
# first, and more rarely later.
eval_every: null  # the number of outer steps between two evaluations
eval_epochs: null  # the number of epochs between two evaluations, in place of eval_every
# The next three keys add copies of each repeat, which train beside it. A twin has a second
# validation set, a fold leaves a part of the validation set out, and a control never changes x.
swap: true  # give each repeat a twin, for swap_gap; null does so unless there are folds
folds: 0  # the number of folds, for heldout_loss and best_k
control: false  # give each repeat a control, for `gain`; null does so if there are folds
sampling: uniform  # draw batches `uniform` (with replacement) or in `epochs` (by permutations)
dtype: float32  # float32 or float64
device: cpu  # cpu, cuda, cuda:1, ...
compile: false  # compile the inner step of a model that has no fast path; needs a C++ compiler
threads: null  # the number of threads of one job; null divides the cores between the jobs
checkpoint_every: 60  # the longest time between two checkpoints, in seconds
report: true  # write the figure, results.csv and report.html at the end
figure: figure1  # what the report draws: curves, an experiment's figure, or mine.function
pool: null  # `seed` reports jobs that differ only in their seed as further repeats of one job
# With objective=null, the metric is heldout_loss, or val_loss if there are no twins and no folds.
objective: null  # the metric that a job returns to a sweeper such as Optuna
tune: []  # swept keys whose values are chosen by heldout_loss; the winners then run on fresh seeds
check_model: true  # check your own model's derivatives and hidden state before it trains
accept_edits: false  # continue or keep a stored run although your code has changed since
debug: false  # show the traceback of every error
callbacks: {}  # Lightning callbacks, as +callbacks.NAME._target_=mine.Class
measurements: {}  # further columns of metrics, as +measurements.NAME._target_=mine.function

inner:  # the steps on y, or on w for solver=sgd
  lr: 0.01  # the step size, which is c in the schedule
  batch_size: 8  # samples in a step; null is the whole training set
  weight_decay: 0.0  # adds this times y to the gradient
  # A schedule can also be any of PyTorch's schedulers that depends on the step alone, as in
  # 'inner.schedule={_target_:torch.optim.lr_scheduler.PolynomialLR,power:2}'.
  schedule: constant  # constant (c), inverse (c/n), inverse_sqrt (c/√n), cosine or step
  milestones: [0.5, 0.75]  # the fractions of the run after which schedule=step lowers the step size
  gamma: 0.1  # the factor by which it does so
  warmup: 0.0  # the fraction of the run in which the step size rises to c, before the schedule
  clip: null  # the largest norm of each replica's gradient, before weight decay
  optimizer: sgd  # sgd, adam or adamw; a bilevel solver can differentiate through each
  momentum: 0.0  # heavy-ball momentum, for sgd
  nesterov: false  # make that momentum Nesterov's
  betas: [0.9, 0.999]  # the decay rates of Adam's two moving averages
  eps: 1e-8  # added to Adam's denominator

outer:  # the steps on x, which the group `optimizer` takes
  lr: 5.0  # the step size, which is c in the schedule
  batch_size: 8  # samples in a step; null is the whole validation set
  weight_decay: 0.0  # adds this times x to the gradient
  schedule: constant  # constant (c), inverse (c/n), inverse_sqrt (c/√n), cosine or step
  milestones: [0.5, 0.75]  # the fractions of the run after which schedule=step lowers the step size
  gamma: 0.1  # the factor by which it does so
  warmup: 0.0  # the fraction of the run in which the step size rises to c, before the schedule
  clip: null  # the largest norm of each replica's hypergradient, before weight decay

data:
  n_train: 2000  # the size of the training set, m2 in the paper
  n_val: 2000  # the size of the validation set, m1 in the paper
  n_test: 1000  # the size of the test set
  noise: 0.5  # the fraction of training labels that are redrawn
  noise_kind: uniform  # redraw from all classes (uniform), from the `other` ones, or by `pairs`
  pairs: null  # the flips, as [[from,to],...]; null flips each class to the next
  classes: null  # use only these classes, in this order, by name or number, as [9,4]; null is all
  balanced: false  # give the validation and test sets equally many samples of each class
  imbalance: 1.0  # a long tail: in the training set, the last class is 1/imbalance of the first
  augment: false  # crop and flip the images of training batches at random
  max_norm: null  # inputs with a larger norm are scaled down to this one
  root: ~/.cache/bistable  # the folder that datasets such as mnist are read from, or downloaded to

stability:
  neighbours: 0  # the number of copies of each repeat that have one sample replaced
  orders: 1  # draws of the initialisation and the batches in each repeat, which are averaged

tuning:  # the runs that try out the candidate values of `tune`
  seed: 999999  # the candidates' seed; the winners run with the top-level `seed`
  repeats: null  # the repeats of each candidate; null is the top-level `repeats`

bounds:
  check: false  # compare the final measurements with the theory's bounds, in bounds.csv
  gamma: null  # γ in Theorem 1 of Zhang et al.; null takes the γ with the tightest bound

hydra:
  output_subdir: null  # summary.json has the config, and a second launch must not overwrite it
  job:
    name: bistable
  run:
    dir: outputs/${now:%Y-%m-%d/%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d/%H-%M-%S-%f}
