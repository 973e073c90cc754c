"""Gives a simulated GPU to every Python process that has this folder on its PYTHONPATH."""

import os

if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    import simulation

    simulation.install()
