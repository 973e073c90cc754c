# Fresh samples of norm 1, in two classes that follow a logistic model.
dim: 10  # the number of features
signal: 2.0  # the standard deviation of the true logit
noise: 0.0  # no further label noise, since the labels are random already
source:
  _target_: bistable.data.datasets.synthetic.logistic
  dim: ${data.dim}
  signal: ${data.signal}
