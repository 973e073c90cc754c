"""Stored jobs of an experiment, with chosen numbers in them."""

import json

import numpy as np

from tests.stored_runs import write_run
from tests.support import summary_of

# The defaults, where the template of `write_run` has other values.
DEFAULTS = {"eval_every": 2500, "optimizer": "sgd", "outer__lr": 5.0, "model__hidden": [256]}
DEFAULTS |= {"data__n_train": 2000, "data__n_val": 2000, "data__n_test": 1000}


def write_job(folder, experiment, columns=None, steps=None, **settings):
    """The other arguments are those of `write_run`."""
    write_run(folder, columns, steps=steps, **DEFAULTS | settings)
    summary = summary_of(folder)
    summary["choices"]["experiment"] = experiment
    (folder / "summary.json").write_text(json.dumps(summary))


def points_in(ax):
    """The published points of a panel."""
    marked = [line for line in ax.lines if line.get_markerfacecolor() == "white"]
    return [tuple(xy) for line in marked for xy in line.get_xydata()]


def write_mnist(folder, images, labels):
    """MNIST's two training files, with these images and labels in them."""
    for name, array in ("images-idx3", images), ("labels-idx1", labels):
        header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
        (folder / f"train-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())
