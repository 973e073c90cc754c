"""Models as people write them either get exact derivatives, or are refused by name."""

from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from bistable import SGD, Classification, InputError, Level, Reweighting, Unrolled, predict
from bistable.problems.features import Features
from tests.support import (
    QUIET,
    assert_matches_finite_differences,
    mentions,
    replicas,
    solver_for,
    train,
)

Outputs = namedtuple("Outputs", ["logits", "aux_logits"])


class Net(nn.Module):
    """6-5-3, with a `middle` and a way to return the result."""

    def __init__(self, middle=None, returns=lambda net, logits, hidden: logits):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(6, 5), middle or nn.Tanh(), nn.Linear(5, 3)
        self.returns = returns

    def forward(self, inputs):
        hidden = self.middle(self.first(inputs))
        return self.returns(self, self.last(hidden), hidden)


class Apply(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, h):
        return self.function(h) if self.inner is None else self.function(self.inner, h)


def bins(layer, h):
    return h + layer((h.detach() * 0).long() + torch.arange(5)).reshape(len(h), -1)[:, :5]


def function(backward):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            context.save_for_backward(h)
            return h**3

        @staticmethod
        def backward(context, adjoint):
            return backward(context.saved_tensors[0], adjoint)

    return Apply(lambda h: Cube.apply(h.tanh()))


def checkpointed(reentrant):
    return Apply(lambda f, h: checkpoint(f, h, use_reentrant=reentrant), nn.Linear(5, 5))


WORKING = {
    "weight norm": lambda: Net(parametrizations.weight_norm(nn.Linear(5, 5))),
    "weight norm by hook": lambda: Net(nn.utils.weight_norm(nn.Linear(5, 5))),
    "hard sigmoid": lambda: Net(nn.Hardsigmoid()),
    "lazy": lambda: Net(nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(5))),
    "sparse embedding": lambda: Net(Apply(bins, nn.Embedding(5, 1, sparse=True))),
    "tuple": lambda: Net(returns=lambda net, logits, hidden: (hidden, logits)),
    "dictionary": lambda: Net(returns=lambda net, logits, hidden: {"logits": logits, "b": -logits}),
    "auxiliary head": lambda: Net(returns=lambda net, z, _: Outputs(z, -z) if net.training else z),
    "a right custom function": lambda: Net(function(lambda h, a: 3 * h**2 * a)),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("as_instance", [False, True])
@pytest.mark.parametrize("name", WORKING)
def test_gets_the_exact_hypergradient(name, as_instance):
    torch.manual_seed(0)
    model = WORKING[name]() if as_instance else WORKING[name]
    solver = solver_for(replicas(repeats=2, swap=True), Reweighting(model), T=3)
    assert solver.notes() == ["Hypergradient: unrolled (autograd)."]
    assert_matches_finite_differences(Unrolled(), solver)


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (lambda: checkpointed(False), "activation checkpointing"),
        (lambda: checkpointed(True), "activation checkpointing"),
        (lambda: function(lambda h, a: 2.9 * h**2 * a), r"`middle` \(Apply\) has a gradient that"),
        (lambda: function(lambda h, a: 3 * h.detach() ** 2 * a), "`middle`.* a second derivative"),
        (lambda: Apply(nn.functional.hardsigmoid), "`middle`.* no second derivative"),
        (lambda: Apply(bins, nn.EmbeddingBag(5, 5)), r"`middle.inner` \(EmbeddingBag\) has no"),
    ],
)
def test_a_wrong_or_missing_derivative_is_refused_by_name(middle, message):
    with pytest.raises(InputError, match=message):
        solver_for(problem=Reweighting(lambda: Net(middle())))


def test_an_ambiguous_output_is_refused():
    with pytest.raises(InputError, match=r"2 tensors.*`logits`"):
        solver_for(problem=Reweighting(lambda: Net(returns=lambda _, z, __: (z, -z))))


def test_a_second_derivative_is_asked_for_only_where_it_is_used():
    def model():
        return Net(Apply(nn.functional.hardsigmoid))

    assert_matches_finite_differences(Unrolled(), solver_for(problem=Features(model), T=2))
    single = SGD(Classification(model), replicas(single_level=True), inner=Level(lr=0.5))
    assert train(single, 30)["train_loss"].diff().iloc[-1] < 0


def test_a_cut_gradient_gets_a_warning():
    solver = solver_for(problem=Reweighting(lambda: Net(Apply(lambda h: h * h.detach()))))
    assert mentions(solver.notes()[0], "`middle` (Apply)", "finite differences")


@pytest.mark.parametrize("whole_in_eval", [False, True])
def test_a_frozen_part_in_evaluation_mode_stays_so(whole_in_eval):
    backbone = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5)).requires_grad_(False).eval()
    model = nn.Sequential(backbone, nn.BatchNorm1d(5), nn.Linear(5, 3))
    solver = solver_for(replicas(repeats=3), Reweighting(model.eval() if whole_in_eval else model))
    train(solver, 3, every=1)
    assert not solver.y["buffer:0.1.running_mean"].any()
    assert solver.y["buffer:1.running_mean"].all()


@pytest.mark.slow
def test_such_a_model_cleans_and_predicts(bistable, module):
    module(
        "mine",
        """
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.bins, self.head = nn.Embedding(2, 3, sparse=True), nn.LazyLinear(2)
            def forward(self, u):
                return {"logits": self.head(self.bins((u > 0).long()).flatten(1))}
        """,
    )
    data = "data=logistic data.n_train=60 data.n_val=60 data.n_test=20 model._target_=mine.Net"
    bistable("experiment=clean", *QUIET, *data.split(), "K=2", "repeats=1", "hydra.run.dir=out")
    assert set(predict("out", torch.randn(40, 10).numpy())["prediction"]) <= {"0", "1"}
