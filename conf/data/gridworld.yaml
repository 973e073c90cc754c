# An expert's moves on a square grid, for problem=reward. The training samples are random moves.
size: 5  # the number of cells along a side
slip: 0.1  # the chance that a move goes in a random direction
discount: 0.9  # the discount factor of the return that the expert maximises
noise: 0.0  # no label noise, since the expert's moves are random already
source:
  _target_: bistable.data.datasets.gridworld.gridworld
  size: ${data.size}
  slip: ${data.slip}
  discount: ${data.discount}
