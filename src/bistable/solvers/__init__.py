"""The algorithms, as LightningModules."""
