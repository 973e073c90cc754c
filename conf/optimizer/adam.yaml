_target_: torch.optim.Adam
betas: [0.9, 0.999]  # the decay rates of the two moving averages
eps: 1e-8  # added to the denominator
