"""Building and checking a user's model, and running it with each replica's parameters."""
