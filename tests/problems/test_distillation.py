"""Distillation, against finite differences, plain PyTorch and an independent implementation."""

import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy

from bistable import UD, Distillation, Sweep, Unrolled, load_run
from bistable.report.figures.learned import learned
from tests.support import (
    assert_matches_finite_differences,
    blobs,
    final,
    mlp,
    replicas,
    solver_for,
    summary_of,
)


def distiller(model, per_class=2, **options):
    return solver_for(replicas(noise=0, **options), Distillation(model, per_class), UD, T=3)


def test_the_hypergradient_matches_finite_differences():
    assert_matches_finite_differences(Unrolled(), distiller(mlp(4), repeats=2, swap=True))


def test_the_baselines_are_plain_training_on_real_samples_and_on_means():
    solver = distiller(mlp(init_scale=0), per_class=1, repeats=2, swap=True, n_test=200)
    metrics, (val, test) = final(solver, 1), map(solver.data.look_up, ("val", "test"))
    for repeat in range(2):
        by_class = [val.inputs[repeat][val.targets[repeat] == c] for c in range(3)]
        for name, pick in {"real": lambda own: own[-1], "means": lambda own: own.mean(0)}.items():
            model = torch.nn.Linear(6, 3).double()
            optimizer = torch.optim.SGD(map(torch.nn.init.zeros_, model.parameters()), 0.2)
            for _ in range(3):
                optimizer.zero_grad()
                cross_entropy(
                    model(torch.stack([*map(pick, by_class)])), torch.arange(3)
                ).backward()
                optimizer.step()
            wrong = model(test.inputs[repeat]).argmax(dim=1) != test.targets[repeat]
            assert metrics[f"{name}_error"][repeat] == pytest.approx(wrong.double().mean())


def test_pictures_are_tiled_in_the_order_of_their_classes():
    solver = distiller(mlp(), source=blobs(shape=(3, 2, 4), classes=10), per_class=1)
    x = {"inputs": torch.arange(10.0).view(1, 10, 1, 1, 1).expand(1, 10, 3, 2, 4)}
    picture = solver.problem.learned(x, solver.y)["synthetic inputs"]
    assert picture.shape == (1, 4, 20) and picture[0, ::2, ::4].flatten().tolist() == [*range(10)]


@pytest.mark.slow
def test_ten_digits_beat_ten_real_ones_and_the_class_means(bistable):
    given = ["data.n_val=1000", "repeats=3", "swap=false", "logger=none", "hydra.run.dir=out"]
    assert "out/learned.png" in bistable("problem=distillation", *given).out
    assert summary_of("out")["choices"]["solver"] == "ud"
    end = 1 - load_run("out").query("k == 500").mean()
    assert end["test_error"] >= 0.84
    assert end["means_error"] == pytest.approx(0.80, abs=0.03)
    assert end["real_error"] == pytest.approx(0.41, abs=0.08)
    assert len(pd.read_csv("out/learned.csv")) == 3 * 10 * 28 * 28
    assert learned(Sweep("out")).get_suptitle().endswith("3 repeats")
