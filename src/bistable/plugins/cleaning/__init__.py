"""From learned weights to label scores, suspects, a final model and its baselines."""
