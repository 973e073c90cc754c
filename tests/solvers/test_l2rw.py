"""L2RW against the paper's algorithm, written with explicit gradients of single samples."""

import pytest
import torch
from torch import nn

from bistable import L2RW, Baseline, Level, Reweighting
from bistable.core.counts import spent
from tests.solvers.test_baseline import INNER, module_of, plain_loop, small_cnn
from tests.support import blobs, final, mlp, replicas, train

OUTER = Level(lr=0, batch_size=5)


class Square(torch.autograd.Function):
    """It has second derivatives, but no forward derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value):
        return value.square()

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context, adjoint):
        return 2 * context.saved_tensors[0] * adjoint


class WithoutForwardMode(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 4), nn.Linear(4, 3)

    def forward(self, inputs):
        return self.last(Square.apply(self.first(inputs.flatten(1))))


def flat_gradient(loss, module):
    parts = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
    return torch.cat([part.flatten() for part in parts])


def weights_by_hand(module, train, val):
    """The paper's weights, which sum to 1. The module's running statistics are left as they are."""
    loss = nn.functional.cross_entropy
    state = {name: value.clone() for name, value in module.state_dict().items()}
    of_f = flat_gradient(loss(module.eval()(val[0]), val[1]), module)
    losses = loss(module.train()(train[0]), train[1], reduction="none")
    weights = torch.stack([flat_gradient(each, module) @ of_f for each in losses]).clamp(min=0)
    module.load_state_dict(state)
    return weights / weights.sum() if weights.any() else weights


@pytest.mark.parametrize("model", [small_cnn, WithoutForwardMode])
def test_it_takes_the_steps_of_the_paper(model):
    K, T, replica = 2, 2, 1
    data = replicas(blobs(shape=(1, 4, 4)), repeats=2)
    solver = L2RW(Reweighting(model), data, T=T, inner=INNER, outer=OUTER)
    assert ("reverse mode" in " ".join(solver.notes())) == (model is WithoutForwardMode)
    module, given = module_of(solver, replica).requires_grad_(), {}

    def batches():
        for n in range(K * T):
            zeta, xi = data.draw("train", 6, range(n, n + 1)), data.draw("val", 5, range(n, n + 1))
            samples, val = ((b.inputs[replica], b.targets[replica]) for b in (zeta, xi))
            weights = len(zeta) * weights_by_hand(module, samples, val)
            for position, weight in zip(zeta.positions[replica].tolist(), weights, strict=True):
                given.setdefault(position, []).append(weight.item())
            yield *samples, weights

    expected = plain_loop(module, INNER, batches()).state_dict()
    train(solver, K)
    torch.testing.assert_close(module_of(solver, replica).state_dict(), expected, rtol=0, atol=1e-9)
    means = [sum(given[i]) / len(given[i]) if i in given else 1 for i in range(30)]
    reported = solver.sample_weights(solver.original(), data.look_up("train"))[replica]
    assert reported.tolist() == pytest.approx(means, abs=1e-9) and 0 in means


def test_a_batch_in_which_no_sample_agrees_has_no_weight():
    solver = L2RW(Reweighting(mlp()), replicas(blobs(classes=2)), inner=INNER, outer=OUTER)
    one = solver.data.draw("train", 1, range(1))
    assert solver.weights(one, one).tolist() == [[1]]
    assert solver.weights(one, one.replace(targets=1 - one.targets)).tolist() == [[0]]


def test_a_step_costs_one_product_and_the_control_is_the_uniform_baseline():
    solver = L2RW(Reweighting(mlp(5)), replicas(control=True), T=3, inner=INNER, outer=OUTER)
    uniform = Baseline(Reweighting(mlp(5)), replicas(), T=3, inner=INNER)
    before = dict(vars(spent()))
    solver.training_step(0)
    cost = {name: value - before[name] for name, value in vars(spent()).items()}
    assert cost == {"samples": 3 * (6 + 5), "gradients": 3 * 2, "products": 3}
    uniform.training_step(0)
    torch.testing.assert_close(solver.output_of("control")["y"], uniform.y, rtol=0, atol=1e-12)


def test_it_beats_uniform_weights_under_noise():
    data = replicas(blobs(600), 300, 40, 200, noise=0.7, repeats=3, control=True)
    inner, outer = Level(lr=0.05, batch_size=32), Level(lr=0, batch_size=None)
    last = final(L2RW(Reweighting(mlp()), data, T=80, inner=inner, outer=outer), 1)
    assert (last["gain"] > 0.2).all() and (last["auroc"] > 0.7).all()
