"""The checks that a user's model passes before it trains."""
