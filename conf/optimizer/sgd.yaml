_target_: torch.optim.SGD
momentum: 0.0  # heavy-ball momentum
nesterov: false  # make that momentum Nesterov's
