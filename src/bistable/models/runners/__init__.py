"""The ways of running one module for all replicas."""
