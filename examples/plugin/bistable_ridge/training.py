"""The parts of the plugin that need PyTorch: the problem, its measurement and the callback."""

import pandas as pd
import torch
from pytorch_lightning import Callback

from bistable import Problem


class Ridge(Problem):
    """y holds the weights of a linear model, and x the logarithm of the penalty on them."""

    strongly_convex = True

    def start(self, data):
        return {"log_penalty": torch.tensor([-2.0])}, {"w": torch.zeros(data.input_shape)}

    def outer_loss(self, x, y, batch):  # (replicas, samples)
        predictions = (batch.inputs * y["w"][:, None]).sum(dim=2)
        return (predictions - batch.targets[..., 0]).square() / 2

    def inner_loss(self, x, y, batch):
        squared_norm = y["w"].square().sum(dim=1, keepdim=True)
        return self.outer_loss(x, y, batch) + x["log_penalty"].exp() * squared_norm / 2

    def measurements(self):
        return [inner_distance]


def inner_distance(solver):
    """Return each repeat's distance from y to the minimizer of the inner loss."""
    output, train = solver.original(), solver.data.look_up("train")
    inputs, targets = train.inputs, train.targets[..., :1]  # (repeats, samples, ...)
    samples, features = inputs.shape[1:]
    penalty = output["x"]["log_penalty"].exp()[..., None] * torch.eye(features).to(inputs)
    exact = torch.linalg.solve(inputs.mT @ inputs + samples * penalty, inputs.mT @ targets)
    return {"inner_distance": (output["y"]["w"] - exact[..., 0]).norm(dim=1)}


class WriteResults(Callback):
    """Writes each repeat's penalty to `ridge.csv`, and counts in the summary how many converged."""

    def __init__(self, job, tolerance):
        self.job, self.tolerance = job, tolerance

    def on_fit_end(self, trainer, solver):
        penalties = solver.original()["x"]["log_penalty"][:, 0].exp().tolist()
        converged = (inner_distance(solver)["inner_distance"] < self.tolerance).tolist()
        columns = {"repeat": range(len(penalties)), "penalty": penalties, "converged": converged}
        self.job.write_table("ridge.csv", pd.DataFrame(columns))
        self.job.add_to_summary("ridge", {"converged": sum(converged), "repeats": len(converged)})
