"""From learned weights to suspects, a final model and its baselines."""
