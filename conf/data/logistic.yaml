# Fresh samples of norm 1, in two classes that follow a logistic model.
dim: 10  # features
signal: 2.0  # the standard deviation of the true logit
noise: 0.0  # the labels are noisy by nature
source:
  _target_: bistable.data.datasets.synthetic.logistic
  dim: ${data.dim}
  signal: ${data.signal}
