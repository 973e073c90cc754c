"""A `Network` under the user's own loss, on named tensors and on tensors that a problem makes."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from bistable import (
    SABA,
    SOBA,
    UD,
    InputError,
    Level,
    Network,
    Problem,
    Reweighting,
    Samples,
    Unrolled,
    load_model,
    predict,
    run,
)
from tests.support import assert_matches_finite_differences, final, mlp, replicas, solver_for

RNG = np.random.default_rng(0)
IDS = RNG.integers(1, 7, size=(120, 5))
MASK = np.arange(4) < RNG.integers(2, 5, size=(120, 1))
TEXTS = [
    {"text": "…", "mask": mask, "input_ids": ids[:-1], "labels": ids[1:], "group": group}
    for ids, mask, group in zip(IDS, MASK, "ba" * 60, strict=True)
]


class Listed(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, i):
        return self.items[i]


class Speaker(nn.Module):
    def __init__(self, dropout=0.2):
        super().__init__()
        self.words, self.drop, self.head = nn.Embedding(7, 4), nn.Dropout(dropout), nn.Linear(4, 7)

    def forward(self, input_ids, mask, labels=None):
        assert input_ids.dtype == torch.int64 and mask.dtype == torch.bool and labels is None
        h = self.drop(self.words(input_ids)) * mask[..., None]
        h = nn.functional.scaled_dot_product_attention(h, h, h, is_causal=True)
        return {"logits": self.head(h), "hidden": (h,), "cache": object()}


class Sources(Problem):
    """One weight for each group. g has one value for each replica."""

    def __init__(self, model=Speaker):
        self.network = Network(model)

    def start(self, data):
        return {"logits": torch.zeros(len(data.samples.groups))}, self.network.start()

    def outer_loss(self, x, y, batch, train=False):
        logits = self.network(y, batch, train)["logits"]
        losses = cross_entropy(logits.movedim(3, 1), batch["labels"], reduction="none")
        return (losses * batch["mask"]).sum(dim=2) / batch["mask"].sum(dim=2)

    def inner_loss(self, x, y, batch):
        weights = x["logits"].softmax(dim=1).gather(1, batch["group"])
        return (weights * self.outer_loss(x, y, batch, True)).sum(dim=1) / weights.sum(dim=1)


def texts(**options):
    return replicas(Listed(TEXTS), noise=0, **options)


def test_a_batch_holds_named_tensors_of_their_own_types():
    arrays = {"input_ids": IDS[:, :-1], "mask": MASK, "labels": IDS[:, 1:], "group": [*"ba"] * 60}
    for source in Listed(TEXTS), Samples(arrays):
        data = replicas(source, noise=0, repeats=2, swap=True, neighbours=1)
        batch = data.draw("val", 6, range(1))[1:4]
        assert data.samples.groups == ["a", "b"]
        assert batch.inputs.equal(batch["input_ids"]) and batch.targets.equal(batch["labels"])
        expected = {"inputs": IDS[:, :-1], "targets": IDS[:, 1:], "mask": MASK}
        for name, array in (expected | {"group": 1 - np.arange(120) % 2}).items():
            torch.testing.assert_close(batch[name], torch.from_numpy(array[batch.rows]))
    with pytest.raises(InputError, match=r"no 'masks'.*mask"):
        batch["masks"]


def test_a_tuple_has_its_further_entries_by_their_place():
    items = [(IDS[i, :-1], IDS[i, 1:], MASK[i], 0.5) for i in range(120)]
    batch = replicas(Listed(items), noise=0).look_up("val")
    kinds = [batch[name].dtype for name in ("inputs", "targets", "2", "3")]
    assert kinds == [torch.int64, torch.int64, torch.bool, torch.float64]


@pytest.mark.parametrize("repeats", [1, 2])  # in a loop, and under vmap
def test_a_language_model_gets_the_exact_hypergradient(repeats):
    solver = solver_for(texts(repeats=repeats, swap=True), Sources(), T=3)
    assert solver.notes() == ["Hypergradient: unrolled (autograd)."]
    assert solver.problem.network.engine.is_faster(solver.outer_batch(0)) == (repeats > 1)
    assert_matches_finite_differences(Unrolled(), solver)


def test_its_loaded_module_has_the_loss_that_the_run_reports(tmp_path):
    solver = solver_for(texts(repeats=2, neighbours=1), Sources(), kind=SOBA)
    metrics, rows = run(solver, tmp_path, K=3), solver.data.sets["test"].rows[1]
    ids, mask = torch.from_numpy(IDS[rows]), torch.from_numpy(MASK[rows])
    logits = load_model(tmp_path, 1, into=Speaker())(ids[:, :-1], mask)["logits"]
    losses = cross_entropy(logits.mT, ids[:, 1:], reduction="none") * mask
    expected = (losses.sum(dim=1) / mask.sum(dim=1)).mean()
    assert metrics["test_loss"].iloc[-1] == pytest.approx(expected.item())


class Distilled(Problem):
    """x is three inputs, one of each class, on which y is trained."""

    def __init__(self, model):
        self.network = Network(model)

    def start(self, data):
        return {"inputs": torch.randn(3, 6)}, self.network.start()

    def inner_loss(self, x, y, batch):
        logits = self.network(y, batch.replace(inputs=x["inputs"]), train=True)
        return -logits.log_softmax(dim=2).diagonal(dim1=1, dim2=2)

    def outer_loss(self, x, y, batch):
        return cross_entropy(self.network(y, batch).mT, batch.targets, reduction="none")


@pytest.mark.parametrize("model", [mlp(40), mlp(5, dropout=0.3, batch_norm=True)])
def test_gradients_flow_through_a_problems_own_tensors(model):
    solver = solver_for(replicas(repeats=2, swap=True), Distilled(model), kind=UD, T=2)
    assert_matches_finite_differences(Unrolled(), solver)
    network, made = solver.problem.network, solver.x["inputs"]
    module = network.module_with({name: value[3] for name, value in solver.y.items()})
    torch.testing.assert_close(network(solver.y, made)[3], module(made[3]))
    torch.testing.assert_close(network(solver.y, made[:1])[3], module(made[0]))
    with pytest.raises(InputError, match=r"batch\.replace"):
        network(solver.y, made, train=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: solver_for(texts(repeats=2, swap=True), Sources(), T=2),
        lambda: solver_for(replicas(swap=True), Distilled(mlp(5, dropout=0.3)), kind=SOBA),
    ],
)
def test_it_compiles(make, monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)
    compiled, plain = make(), make()
    compiled.compile()
    final(compiled, 3), final(plain, 3)
    torch.testing.assert_close(compiled.variables(), plain.variables(), rtol=0, atol=1e-11)


def test_its_derivatives_are_checked():
    def model():
        return nn.Sequential(nn.Linear(6, 3), Hard())

    class Hard(nn.Module):
        def forward(self, h):
            return nn.functional.hardsigmoid(h)

    with pytest.raises(InputError, match=r"\(Hard\).*second derivative"):
        solver_for(problem=Distilled(model))


def test_saba_refuses_a_short_batch_whose_filling_it_cannot_leave_out():
    with pytest.raises(InputError, match=r"inner\.batch_size.* 30\b"):
        solver_for(texts(), Sources(), kind=SABA)
    assert len(final(solver_for(texts(), Sources(), kind=SABA, inner=Level(lr=1, batch_size=5)), 1))


class Reader(Speaker):
    def forward(self, input_ids, mask):
        return super().forward(input_ids, mask)["logits"].sum(dim=1)[:, :2]


def test_a_classifier_trains_and_predicts_on_named_tensors(tmp_path):
    inputs = {"input_ids": IDS[:, :-1], "mask": MASK}
    solver = solver_for(
        replicas(Samples(inputs, IDS[:, 0] % 2, ["even", "odd"])), Reweighting(Reader)
    )
    metrics, rows = run(solver, tmp_path, K=20), solver.data.sets["test"].rows[0]
    found = predict(tmp_path, {name: v[rows] for name, v in inputs.items()}, into=Reader())
    wrong = (found["prediction"] == "odd") != IDS[rows, 0] % 2
    assert wrong.mean() == pytest.approx(metrics["test_error"].iloc[-1])
