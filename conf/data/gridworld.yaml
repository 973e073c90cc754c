# An expert's moves in a square of cells, for problem=reward. Training samples are random moves.
size: 5  # cells along a side
slip: 0.1  # the chance that a move goes in a random direction
discount: 0.9  # of the expert's return
noise: 0.0  # the expert is random enough
source:
  _target_: bistable.data.datasets.gridworld.gridworld
  size: ${data.size}
  slip: ${data.slip}
  discount: ${data.discount}
