import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningModule
from torch import nn
from torchmetrics import Accuracy, MeanMetric, MetricCollection

from bistable import SGD, Classification, InputError, Level, Reweighting, load_model, run
from tests.support import mentions, replicas, solver_for, train


def layers(width=5):
    return nn.Sequential(nn.Linear(6, width), nn.Tanh(), nn.Linear(width, 3))


class Lit(LightningModule):
    def __init__(self, num_classes, width=5, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.net = layers(self.hparams.width)
        self.accuracy = Accuracy("multiclass", num_classes=num_classes)
        self.others = MetricCollection({"loss": MeanMetric()})
        self.example_input_array = torch.randn(1, 6)

    def forward(self, x):
        return self.net(x.to(self.device, self.dtype))

    def training_step(self, batch, index):
        raise AssertionError

    def configure_optimizers(self):
        raise AssertionError


def test_it_trains_as_its_layers_do_and_says_what_is_ignored(tmp_path):
    solver = solver_for(replicas(repeats=2), Reweighting(Lit), T=2)
    with pytest.warns(UserWarning, match=r": training_step, configure_optimizers\."):
        metrics = run(solver, tmp_path, K=2)
    expected = train(solver_for(replicas(repeats=2), Reweighting(layers), T=2), 2)
    pd.testing.assert_frame_equal(metrics, expected, rtol=1e-9)
    loaded = load_model(tmp_path, trust_code=True)
    assert loaded.net[0].weight.equal(solver.y["net.0.weight"][0])
    assert loaded(torch.zeros(1, 6)).shape == (1, 3)


def test_an_instance_works_on_a_single_level_too():
    solver = SGD(Classification(Lit(3)), replicas(single_level=True), inner=Level(lr=0.1))
    losses = train(solver, 10)["train_loss"]
    assert losses.iloc[-1] < losses.iloc[0]
    assert mentions(str(solver.notes()), "LightningModule", "forward")


def test_one_without_forward_is_refused():
    class Steps(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = layers()

    with pytest.raises(InputError, match=r"Steps.*forward"):
        solver_for(problem=Reweighting(Steps))
