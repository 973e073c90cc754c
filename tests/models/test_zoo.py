"""ResNet and LeNet."""

from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy

from bistable import InputError, LeNet, ResNet, Reweighting, Unrolled, load_model, predict, run
from bistable.models.zoo.resnet import Block
from tests.support import (
    QUIET,
    assert_matches_finite_differences,
    blobs,
    replicas,
    solver_for,
    summary_of,
)

IMAGES = blobs(n=100, shape=(2, 12, 13))
MODELS = pytest.mark.parametrize(
    "model", [partial(ResNet, depth=8, width=2), LeNet], ids=["resnet", "lenet"]
)


@pytest.mark.parametrize(
    ("model", "shape", "parameters"),
    [
        (ResNet, (3, 32, 32), 269_722),
        (partial(ResNet, depth=32), (3, 32, 32), 464_154),
        (LeNet, (1, 28, 28), 61_706),
        (LeNet, (3, 32, 32), 62_006),
    ],
)
def test_the_published_numbers_of_parameters(model, shape, parameters):
    assert sum(p.numel() for p in model(shape, 10).parameters()) == parameters


@MODELS
@pytest.mark.parametrize("shape", [(1, 12, 12), (5, 31, 45), (3, 64, 33)])
def test_images_may_have_any_size(model, shape):
    assert model(shape, 7)(torch.zeros(2, *shape)).shape == (2, 7)


def test_a_shortcut_takes_every_other_pixel_and_adds_channels_of_zeros():
    block, inputs = Block(4, downsamples=True), torch.arange(100.0).view(2, 2, 5, 5)
    torch.nn.init.zeros_(block.norm1.weight)
    outputs = block(inputs)
    assert outputs[:, :2].equal(inputs[..., ::2, ::2]) and not outputs[:, 2:].any()


@MODELS
def test_the_unrolled_hypergradient_is_exact(model):
    solver = solver_for(replicas(IMAGES, repeats=2), Reweighting(model), T=2)
    assert_matches_finite_differences(Unrolled(), solver)


@MODELS
def test_the_loaded_model_has_the_runs_test_loss(model, tmp_path):
    data = replicas(IMAGES)
    metrics = run(solver_for(data, Reweighting(model), T=2), tmp_path, K=2)
    test, last = data.look_up("test"), metrics.iloc[-1]
    logits = load_model(tmp_path)(test.inputs[0]).detach()
    assert cross_entropy(logits, test.targets[0]).item() == pytest.approx(last["test_loss"])
    table = predict(tmp_path, IMAGES.inputs[test.rows[0]])
    assert table["probability"].to_numpy() == pytest.approx(logits.softmax(1).amax(1).numpy())
    wrong = table["prediction"].astype(int) != test.targets[0].numpy()
    assert wrong.mean() == pytest.approx(last["test_error"])


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (partial(ResNet, depth=18), (1, 4, 4), r"model\.depth=18, but a ResNet has 6n \+ 2"),
        (partial(ResNet, depth=2), (1, 4, 4), r"model\.depth=2"),
        (ResNet, (6,), "it takes images"),
        (LeNet, (1, 8, 8), "at least 12 pixels"),
    ],
)
def test_what_cannot_be_built_is_refused(model, shape, message):
    with pytest.raises(InputError, match=message):
        solver_for(replicas(blobs(shape=shape)), Reweighting(model))


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["problem=reweighting", "problem=weight_net", "solver=sgd"])
def test_a_resnet_learns_with_its_default_sizes(bistable, choice):
    small = (
        "model.depth=8 model.width=4 data=small_digits data.noise=0 data.n_val=100 K=60 repeats=1"
    )
    bistable("model=resnet", choice, *small.split(), *QUIET, "hydra.run.dir=out")
    summary = summary_of("out")
    assert (summary["replicas"], summary["config"]["T"]) == (1, 1)
    assert summary["config"]["inner"]["batch_size"] == 64
    assert summary["results"]["test_error"]["mean"] < 0.8
