import copy

import pytest
import torch
from torch import nn

from bistable import InputError, Level, Reweighting, Unrolled
from bistable.models.restore import tensors_of
from bistable.models.zoo.cnn import CNN
from bistable.models.zoo.mlp import RandomShift
from tests.support import (
    assert_matches_finite_differences,
    blobs,
    final,
    mlp,
    replicas,
    solver_for,
    train,
)

IMAGES = blobs(shape=(1, 6, 6))


class TinyTransformer(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(6, 2, 8, 0.1, "gelu", batch_first=True)
        self.head = nn.Linear(6, num_classes)

    def forward(self, images):
        return self.head(self.layer(images[:, 0]).mean(dim=1))


class TiedAndFrozen(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Flatten(), nn.Linear(36, 4), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4),
            nn.BatchNorm1d(4, momentum=None), nn.ReLU(inplace=True), nn.Linear(4, 3),
        )  # fmt: skip
        self[4].weight = self[2].weight
        self[1].requires_grad_(False)


@pytest.mark.parametrize("model", [CNN, TinyTransformer, TiedAndFrozen])
def test_hypergradient_matches_finite_differences(model):
    solver = solver_for(replicas(IMAGES, repeats=2, swap=True), Reweighting(model), T=3)
    assert_matches_finite_differences(Unrolled(), solver)


@pytest.mark.parametrize(
    "model", [TiedAndFrozen, lambda: CNN((1, 6, 6), 3, dropout=0), mlp(5), mlp(5, 4)]
)
def test_inner_steps_equal_plain_sgd_on_the_module(model):
    inner = Level(lr=0.2, batch_size=4, weight_decay=0.1)
    solver = solver_for(replicas(IMAGES), Reweighting(model), T=3, inner=inner, outer=Level(lr=0))
    network = solver.problem.classifier.network
    module = network.module_with({name: value[0] for name, value in solver.y.items()}).train()
    optimizer = torch.optim.SGD(module.parameters(), lr=0.2, weight_decay=0.1)
    for batch in solver.data.draw("train", 4, range(6)).split(4):
        optimizer.zero_grad()
        (nn.functional.cross_entropy(module(batch.inputs[0]), batch.targets[0]) / 2).backward()
        optimizer.step()
    metrics = train(solver, 2, every=1)
    trained = network.module_with({name: value[0] for name, value in solver.y.items()})
    torch.testing.assert_close(tensors_of(trained), tensors_of(module))
    test = solver.data.look_up("test")
    loss = nn.functional.cross_entropy(module.eval()(test.inputs[0]), test.targets[0])
    assert metrics["test_loss"].iloc[-1] == pytest.approx(loss.item())


def test_copies_share_dropout_masks_while_repeats_and_steps_do_not():
    module = nn.Sequential(nn.Flatten(), nn.Linear(36, 3), nn.Dropout(0.5))
    solver = solver_for(replicas(IMAGES, repeats=2, swap=True, neighbours=1), Reweighting(module))
    network = solver.problem.classifier.network
    first, second = (
        network(solver.y, solver.data.draw("train", 8, range(k, k + 1)), train=True) == 0
        for k in (0, 1)
    )
    assert first[0].equal(first[1]) and first[0].equal(first[2])
    assert not first[0].equal(first[3])
    assert not first[0].equal(second[0])


def test_neither_evaluating_nor_the_global_generator_changes_a_run():
    runs = [solver_for(replicas(IMAGES, neighbours=1), Reweighting(CNN), T=2) for _ in range(2)]
    before = copy.deepcopy(torch.get_rng_state())
    final(runs[0], 3)
    assert torch.get_rng_state().equal(before)
    torch.manual_seed(5)
    train(runs[1], 3, every=1)
    torch.testing.assert_close(runs[0].variables(), runs[1].variables(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: nn.Linear(5, 3), r"cannot take samples of shape \(6,\)"),
        (lambda: nn.Linear(6, 7), r"shape \(7,\) for a sample, but the data have 3 classes"),
        (lambda: nn.Linear(6, 3).requires_grad_(False), "nothing to train"),
        (CNN, "it takes images"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        solver_for(problem=Reweighting(model))


def test_random_shift_moves_whole_images():
    images = torch.zeros(200, 2, 5, 5)
    images[:, :, 2, 2] = 1
    torch.manual_seed(0)
    moved = RandomShift(1)(images)
    assert moved[:, 0].equal(moved[:, 1])
    spots = {tuple(spot) for spot in moved[:, 0].nonzero()[:, 1:].tolist()}
    assert spots == {(row, column) for row in (1, 2, 3) for column in (1, 2, 3)}
