# Fresh samples (a, b, c) with ‖(a, b)‖ = 1, for problem=strongly_convex, convex, holder and
# non_convex. Their losses are functions of a·x + b·y − c.
dim: 4  # the dimension of x, and of y
correlation: 0.8  # the correlation of a and b, which couples the two levels
spread: 0.5  # the standard deviation of the noise on c
noise: 0.0  # there are no labels to redraw
source:
  _target_: bistable.data.datasets.synthetic.regression
  dim: ${data.dim}
  correlation: ${data.correlation}
  spread: ${data.spread}
