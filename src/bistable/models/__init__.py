"""Networks, and their functional view over replicas."""
