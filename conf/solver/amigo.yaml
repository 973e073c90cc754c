# @package _global_
# AmIGO takes T steps on y, N steps on the implicit gradient's linear system, and one step on x.
solver:
  _target_: bistable.solvers.amigo.AmIGO
  N: 10  # steps on the linear system
T: 10
