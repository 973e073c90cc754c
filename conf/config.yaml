# The paper's setting. A choice further down the list may set keys of those above it.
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

K: 200  # outer steps; null takes them from `epochs` or `budget`
T: 32  # inner steps in each outer step
epochs: null  # with K=null, passes over the training set; null takes 60, within 200 to 4000 steps
budget: null  # with K=null, take as many steps as draw this many samples
seed: 0  # with the repeat's number, it decides all randomness
repeats: 5  # independent draws of split, label noise, initialisation and batches
eval_every: null  # outer steps between two evaluations; null is 100, or with folds 1 at first
swap: true  # train each repeat's twin, for swap_gap; null does so unless there are folds
folds: 0  # copies that each leave a fold of the validation set out, for heldout_loss and best_k
control: false  # train a copy whose x stays at its start, for `gain`; null does so with folds
sampling: uniform  # uniform (with replacement) or epochs (through random permutations)
dtype: float32  # or float64
device: cpu  # or cuda, cuda:1, ...
compile: false  # compile the inner step of a model that has no fast path; needs a C++ compiler
threads: null  # of one job; null shares out the cores
checkpoint_every: 60  # most seconds between checkpoints
report: true  # end with the figure, results.csv and report.html
figure: figure1  # what the report draws: curves, an experiment's figure, or mine.function
pool: null  # seed reports jobs that differ only in their seed as more repeats of one job
objective: null  # what a job returns to a sweeper such as Optuna; null is heldout_loss, if it has it
tune: []  # swept keys to choose by heldout_loss; the winners then run on fresh seeds
check_model: true  # check your own model's derivatives and hidden state before it trains
accept_edits: false  # continue or keep a run although your code has changed since
debug: false  # errors keep their traceback
callbacks: {}  # Lightning callbacks, as +callbacks.NAME._target_=mine.Class
measurements: {}  # further columns, as +measurements.NAME._target_=mine.function

inner:  # the steps on y, or on w for solver=sgd
  lr: 0.01  # the constant c of the schedule
  batch_size: 8  # null is the whole training set
  weight_decay: 0.0  # adds this times y to the gradient
  schedule: constant  # c, inverse (c/n) or inverse_sqrt (c/√n)
  optimizer: sgd  # or adam, adamw; a bilevel solver differentiates through each
  momentum: 0.0  # heavy-ball momentum, for sgd
  betas: [0.9, 0.999]  # the decay of Adam's two moving averages
  eps: 1e-8  # added to Adam's denominator

outer:  # the steps on x, by the `optimizer`
  lr: 5.0  # the constant c of the schedule
  batch_size: 8  # null is the whole validation set
  weight_decay: 0.0  # adds this times x to the gradient
  schedule: constant  # c, inverse (c/n) or inverse_sqrt (c/√n)

data:
  n_train: 2000  # m2
  n_val: 2000  # m1
  n_test: 1000  # for the test loss and error
  noise: 0.5  # the share of training labels that is redrawn
  noise_kind: uniform  # from all classes; `other` from the other classes; or by `pairs`
  pairs: null  # flips as [[from,to],...]; null sends each class to the next
  imbalance: 1.0  # thins the training set, the last class to 1/imbalance of the first
  max_norm: null  # shrinks longer inputs to this norm
  root: ~/.cache/bistable  # where mnist and fashion_mnist lie, or are downloaded to

stability:
  neighbours: 0  # of each repeat, each with one sample replaced
  orders: 1  # initialisations and batch orders in each repeat, which are averaged

tuning:  # the candidates of `tune`
  seed: 999999  # theirs alone; the winners have `seed`
  repeats: null  # of each candidate; null is `repeats`

bounds:
  check: false  # hold the theory against the final measurements, in bounds.csv
  gamma: null  # γ in Theorem 1; null takes the best

hydra:
  output_subdir: null  # summary.json has the config, and a second launch must not overwrite it
  job:
    name: bistable
  run:
    dir: outputs/${now:%Y-%m-%d/%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d/%H-%M-%S-%f}
