from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, layer_norm

from bistable import (
    TSGD,
    ConjugateGradient,
    Direct,
    FewShot,
    InputError,
    Level,
    Replicas,
    Split,
    Unrolled,
    load_model,
    load_variables,
    predict,
    run,
)
from bistable.models.zoo.group_norm_cnn import GroupNormCNN
from bistable.solvers.amigo import AmIGO
from tests.support import assert_matches_finite_differences, blobs, estimate_with, final, mlp, train

GLYPHS = blobs(n=600, shape=(1, 6, 6), classes=20)
CNN = partial(GroupNormCNN, channels=(3,))
STEPS = Level(lr=0.3, batch_size=None)


def few_shot(method="anil", model=CNN, source=GLYPHS, data=None, n_val=12, kind=TSGD, **options):
    features = {"features": 4} if method == "anil" else {}
    problem = FewShot(model, method, ways=3, shots=2, queries=3, **features)
    split = Split(n_train=4, n_val=n_val, n_test=40)
    tasks = Replicas(problem.source(source), split, dtype=torch.float64, **data or {"repeats": 2})
    settings = {"T": 2, "inner": STEPS, "outer": Level(lr=0.1, batch_size=3)}
    return kind(problem, tasks, **settings | options)


def by_hand(solver, method, replica, task):
    """One task with ordinary modules and torch.optim. Returns the model and its query loss."""
    model = CNN((1, 6, 6), 4 if method == "anil" else 3).double()
    model.load_state_dict({name: value[replica] for name, value in solver.x.items()})
    images = torch.tensor(GLYPHS.inputs[task])
    head = nn.Linear(4, 3).double()
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)

    def loss(part):
        outputs = model(part.flatten(0, 1))
        logits = head(layer_norm(outputs, [4])) if method == "anil" else outputs
        return cross_entropy(logits, torch.arange(3).repeat_interleave(part.shape[1]))

    moved = head if method == "anil" else model
    optimizer = torch.optim.SGD(moved.parameters(), lr=0.3, weight_decay=0)
    for _ in range(2):
        optimizer.zero_grad()
        loss(images[:, :2]).backward()
        optimizer.step()
    model.zero_grad()
    return model, loss(images[:, 2:])


@pytest.mark.parametrize("method", ["anil", "maml"])
def test_loss_and_first_order_gradient_are_those_of_a_plain_loop(method):
    solver = few_shot(method, hypergradient=Direct(), data={"repeats": 2, "swap": True})
    batch = solver.outer_batch(0)
    ours = solver.problem.outer_loss(solver.x, solver.y, batch)
    _, gradient = estimate_with(Direct(), solver)
    for replica in (0, 3):
        expected = 0
        for i, task in enumerate(solver.data.samples.inputs[batch.rows[replica]]):
            model, loss = by_hand(solver, method, replica, task)
            assert ours[replica, i].item() == pytest.approx(loss.item(), rel=1e-10)
            expected += torch.autograd.grad(loss, model.convolution0.weight)[0] / 3
        torch.testing.assert_close(gradient["convolution0.weight"][replica], expected)


@pytest.mark.parametrize(
    ("method", "model"), [("maml", CNN), ("maml", mlp(5)), ("anil", CNN), ("anil", mlp(5))]
)
def test_the_gradient_matches_finite_differences(method, model):
    inner = Level(lr=0.3, batch_size=None, weight_decay=0.1, schedule="inverse")
    assert_matches_finite_differences(Unrolled(), few_shot(method, model, inner=inner))


@pytest.mark.parametrize("novel", [(), (0, 1, 2)])
def test_novel_classes_are_apart_and_all_other_sets_share_theirs(novel):
    solver = few_shot(source=replace(GLYPHS, novel=novel), n_val=60, data={"swap": True})
    data = solver.data
    tasks = {name: data.samples.inputs[data.sets[name].rows[0]] for name in data.sets}
    unseen = set(GLYPHS.targets[solver.problem.novel.samples.inputs].flat)
    assert unseen == set(novel or (4, 9, 14, 19))
    for name in ("val", "ghost", "test"):
        classes = GLYPHS.targets[tasks[name]]
        assert set(classes.flat) == set(range(20)) - unseen
        assert (classes == classes[..., :1]).all()
        assert {len(set(task.flat)) for task in tasks[name]} == {15}
        assert {len(set(task.flat)) for task in classes} == {3}
    assert all(set(line[2:]) == set(line[:2]) for task in tasks["train"] for line in task)


def test_few_tasks_are_overfitted_and_neighbours_move():
    noisy = replace(
        GLYPHS, inputs=GLYPHS.inputs + 4 * np.random.default_rng(1).normal(size=(600, 1, 6, 6))
    )
    data = {"repeats": 2, "swap": True, "neighbours": 1}
    few, many = (final(few_shot("anil", mlp(), noisy, data, n), 40) for n in (3, 200))
    assert few["swap_gap"].min() > 3 * many["swap_gap"].max()
    assert (few["beta_l1"] > 0).all()


def test_it_learns_resumes_and_loads(tmp_path):
    whole = train(few_shot(), 30, every=10)
    errors = whole.groupby("k")["novel_error"].mean()
    assert errors[30] < errors[0]

    class Stop(Exception):
        pass

    def stop(solver):
        if solver.k == 20 and not stopped:
            raise Stop
        return {}

    for stopped in (False, True):
        try:
            metrics = run(solver := few_shot(), tmp_path, K=30, eval_every=10, measurements=[stop])
        except Stop:
            assert not stopped
    assert metrics.equals(whole)
    assert load_variables(tmp_path, 1)["x"]["head.bias"].equal(solver.x["head.bias"][1])
    assert load_model(tmp_path, 1).head.bias.equal(solver.x["head.bias"][1])
    with pytest.raises(InputError, match=r"tasks.*load_model"):
        predict(tmp_path, solver.data.made_of.inputs)


class AlongTheBatch(nn.Module):
    """Its LSTM runs over the samples, so each output knows its sample's place."""

    def __init__(self, num_classes):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 8), nn.Linear(8, num_classes)

    def forward(self, rows):
        return self.head(self.lstm(rows)[0])


@pytest.mark.slow
def test_the_place_of_a_query_does_not_give_its_class_away():
    noise = replace(GLYPHS, inputs=np.random.default_rng(0).normal(size=(600, 2)))
    problem = FewShot(AlongTheBatch, "maml", ways=3)
    tasks = Replicas(problem.source(noise), Split(n_train=4, n_val=200, n_test=100))
    outer, adam = Level(lr=0.05, batch_size=2), torch.optim.Adam
    solver = TSGD(problem, tasks, inner=STEPS, outer=outer, optimizer=adam)
    assert final(solver, 40)["test_error"].item() == pytest.approx(2 / 3, abs=0.1)


def test_other_images_are_other_data():
    other = replace(GLYPHS, inputs=GLYPHS.inputs + 1)
    assert few_shot().data.fingerprint() != few_shot(source=other).data.fingerprint()


def with_batch_norm(num_classes, **options):
    return nn.Sequential(nn.BatchNorm2d(1, **options), nn.Flatten(), nn.Linear(36, num_classes))


def test_a_model_that_has_a_training_mode_is_warned_of():
    assert "evaluation mode" in few_shot(model=with_batch_norm).notes()[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": blobs(classes=5)}, "3 classes to train on and 3 novel ones"),
        ({"source": blobs(n=30, classes=20)}, "each with 5 samples"),
        ({"kind": AmIGO}, "Use solver=tsgd"),
        ({"hypergradient": ConjugateGradient()}, "Use solver=tsgd"),
        ({"inner": Level(lr=0.1)}, "inner.batch_size=null"),
        ({"inner": replace(STEPS, momentum=0.5)}, "inner.momentum=0"),
        ({"model": partial(with_batch_norm, track_running_stats=False)}, "see each other"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        few_shot(**options)
