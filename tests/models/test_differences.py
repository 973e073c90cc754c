"""Finite differences tell a wrong derivative from a kink, a jump, a steep loss and rounding."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from bistable import InputError, Reweighting, load_model, run, unchecked
from bistable.models.checks.differences import Verdict, judge_slope
from tests.support import TINY, mentions, replicas, solver_for, summary_of, train

PLACES = [sign * 10.0**power for power in np.arange(-11, -5, 0.25) for sign in (1, -1)]
# Each has the slope 1 at 0, and something else at a place nearby.
NEAR = {
    "kink": lambda place: lambda t: t + 50 * abs(t - place) + 50 * math.copysign(1, place) * t,
    "jump": lambda place: lambda t: t + (t > place),
    "steep": lambda place: lambda t: 30 * place * math.tanh(t / (30 * place)),
}


@pytest.mark.parametrize("name", NEAR)
def test_a_right_slope_is_never_contradicted_and_a_wrong_one_is(name):
    for place in PLACES:
        function, resolved = NEAR[name](place), abs(place) > 1e-10
        right = judge_slope(1.0, function, scale=1.0)
        assert right is Verdict.RIGHT if resolved else right is not Verdict.WRONG
        if resolved:
            assert judge_slope(1.03, function, scale=1.0) is Verdict.WRONG


def test_noise_and_overflow_decide_nothing():
    rng = np.random.default_rng(0)
    for function in [lambda t: math.nan, *[lambda t: t + 1e-4 * rng.normal()] * 200]:
        assert judge_slope(1.0, function, scale=1.0) is Verdict.UNDECIDED


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, h):
        return self.function(h)


def around(*middle):
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Linear(8, 3))


@pytest.mark.parametrize("frequency", np.geomspace(1e4, 1e7, 8))
def test_a_model_with_as_many_kinks_as_a_deep_one_passes(frequency):
    """Its gradient jumps within the longer steps, as that of a network with many ReLUs does."""
    zigzag = Apply(lambda h: h.tanh() + ((frequency * h) % 1 - 0.5).abs() / frequency)
    solver = solver_for(problem=Reweighting(lambda: around(zigzag, nn.BatchNorm1d(8))))
    assert solver.notes() == ["Hypergradient: unrolled (autograd)."]


def test_a_part_in_float32_is_no_fault():
    rounding = Apply(lambda h: h.float().tanh().to(h.dtype))
    solver = solver_for(problem=Reweighting(lambda: around(rounding, nn.BatchNorm1d(8))))
    assert mentions(solver.notes()[0], "float64", "derivatives")


class Centring(nn.Module):
    """Keeps a running mean, of which `cut` names the part that leaves the graph."""

    def __init__(self, cut):
        super().__init__()
        self.cut = cut
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, h):
        if not self.training:
            return h - self.mean
        old = self.mean.detach() if self.cut == "old" else self.mean
        self.mean = old.lerp((h.detach() if self.cut == "new" else h).mean(dim=0), 0.3)
        return h


class Counting(nn.Module):
    calls = 0

    def forward(self, h):
        self.calls += 1
        return h


class Listing(nn.Identity):
    def __init__(self):
        super().__init__()
        self.spare = [nn.Linear(1, 1)]


class WrongSlope(torch.autograd.Function):
    forward = staticmethod(lambda _, h: h.clone())
    backward = staticmethod(lambda _, adjoint: 0.99 * adjoint)


FAULTS = {
    "`2.mean` outside of the graph": lambda: around(nn.ReLU(), Centring("new")),
    "`1.mean` outside of the graph": lambda: around(Centring("old")),
    "changes `1.calls`": lambda: around(Counting()),
    "where PyTorch does not see": lambda: around(Listing()),
    "finite differences contradict": lambda: around(nn.ReLU(), Apply(WrongSlope.apply)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_refusal_names_a_way_past_it_that_works(fault):
    with pytest.raises(InputError, match=rf"{fault}.*check_model=false.*unchecked\(model\)"):
        solver_for(problem=Reweighting(FAULTS[fault]))
    module = FAULTS[fault]()
    for model in (FAULTS[fault], module):
        assert len(train(solver_for(problem=Reweighting(unchecked(model))), 1)) == 2
    with pytest.raises(InputError):  # the caller's own module is not marked
        solver_for(problem=Reweighting(module))


def sound(num_classes):
    return nn.Sequential(nn.Linear(6, 8), Centring(None), nn.Linear(8, num_classes))


def test_a_sound_model_trains_to_the_same_numbers_without_the_checks(tmp_path):
    solvers = [solver_for(replicas(), Reweighting(m), T=2) for m in (sound, unchecked(sound))]
    for i, solver in enumerate(solvers):
        run(solver, tmp_path / str(i), K=3)
    torch.testing.assert_close(*(solver.variables() for solver in solvers), rtol=0, atol=0)
    assert summary_of(tmp_path / "0")["config"] == summary_of(tmp_path / "1")["config"]
    assert load_model(tmp_path / "1", into=sound(3))[1].mean.any()


def test_the_way_past_on_the_command_line(bistable, module):
    module(
        "mine",
        """
        from torch import nn

        class Net(nn.Linear):
            calls = 0
            def __init__(self, num_classes):
                super().__init__(10, num_classes)
            def forward(self, inputs):
                self.calls += 1
                return super().forward(inputs)
        """,
    )
    job = [key for key in TINY if not key.startswith("model")]
    job += ["data=logistic", "model._target_=mine.Net", "K=1", "T=1", "hydra.run.dir=out"]
    assert "check_model=false" in bistable(*job, fails=True).err
    bistable(*job, "check_model=false")
    assert summary_of("out")["status"] == "finished"
