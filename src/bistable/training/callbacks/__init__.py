"""The callbacks that seed, evaluate and record every run."""
