_target_: torch.optim.SGD
momentum: 0.0  # heavy-ball momentum
