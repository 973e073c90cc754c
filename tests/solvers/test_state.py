import io
import random
from collections import deque

import numpy as np
import pytest
import torch

import bistable
from bistable import TSGD, InputError, Reweighting, Unrolled, added, scaled
from bistable.plugins.theory.checking import check_bounds
from tests.support import final, mlp, replicas, solver_for, train


class Average:
    def __init__(self):
        self.value, self.count = 0.0, 0


class Warm(Unrolled):
    last = None

    def __call__(self, *args):
        y, gradient = super().__call__(*args)
        self.last = added(gradient, self.last or gradient, 0.5)
        return y, self.last


class Annealed(Reweighting):
    calls = 0

    def inner_loss(self, x, y, batch):
        self.calls += 1
        return super().inner_loss(x, y, batch) / self.calls**0.1


class Hoarder(TSGD):
    """Keeps state in every way that is promised to be saved."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.z = dict(self.y)  # the same tensors, at first
        self.window, self.average = deque(maxlen=2), Average()
        self.rngs = np.random.default_rng(0), torch.Generator().manual_seed(0), random.Random(0)
        self.scale = {"s": torch.ones(3)}
        self.adam = torch.optim.Adam(self.scale.values(), lr=0.1)
        self.register_buffer("drift", torch.zeros(()), persistent=False)

    def on_train_start(self):
        self.counts = np.zeros(2)

    def step_along(self, gradient, lr):
        self.z = added(scaled(self.z, 0.5), self.y, 0.5)
        self.window.append(self.z["head.bias"].sum().item())
        self.average.count += 1
        self.counts[self.k % 2] += 1
        self.scale["s"].grad = self.scale["s"].clone()
        self.adam.step()
        self.drift = self.drift + torch.rand((), generator=self.rngs[1])
        parts = [self.rngs[0].random(), self.rngs[2].random(), self.drift, self.scale["s"][0]]
        factor = float(sum([*parts, *self.window, self.average.count, self.counts[0]]))
        super().step_along(gradient, lr * factor / 100)
        self.x = {name: value.clamp(-0.03, 0.03) for name, value in self.x.items()}


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_every_kind_of_state_resumes_exactly():
    def new():
        return solver_for(problem=Annealed(mlp(5)), kind=Hoarder, T=2, hypergradient=Warm())

    whole, first, second = new(), new(), new()
    train(whole, 7), train(first, 3)
    second.load_state_dict(through_a_file(first.state_dict()))
    train(second, 4)
    assert not second.x["logits"].equal(first.x["logits"])
    torch.testing.assert_close(second.variables(), whole.variables(), rtol=0, atol=0)
    assert whole.hypergradient.name == "Warm"


def test_a_replaced_x_is_still_the_one_that_steps():
    class Copying(TSGD):
        def training_step(self, k):
            self.x = {name: value.clone() for name, value in self.x.items()}
            super().training_step(k)

    copying, plain = (solver_for(kind=kind, optimizer=torch.optim.Adam) for kind in (Copying, TSGD))
    train(copying, 4), train(plain, 4)
    torch.testing.assert_close(copying.x, plain.x, rtol=0, atol=0)


def test_state_that_cannot_be_saved_is_refused_by_name():
    class Remembering(TSGD):
        def training_step(self, k):
            self.batch = self.outer_batch(k)
            super().training_step(k)

    class Caching(Remembering):
        unsaved = ("batch",)

    lossy, declared = solver_for(kind=Remembering), solver_for(kind=Caching)
    train(lossy, 1), train(declared, 1)
    with pytest.raises(InputError, match=r"solver\.batch \(a Drawn\)"):
        solver_for(kind=Remembering).load_state_dict(lossy.state_dict())
    assert declared.get_extra_state()["lost"] == []


def test_a_setting_that_training_left_alone_is_not_overwritten():
    old, new = solver_for(T=2), solver_for(T=3)
    train(old, 1)
    new.load_state_dict(old.state_dict())
    assert (new.k, new.T, old.get_extra_state()["state"]) == (1, 3, {})


class WholeSet(bistable.BilevelSolver):
    """Moves x by all validation inputs and by noise. Its auxiliary state is large."""

    def training_step(self, k):
        seen = self.data.draw("val", None, range(1)).inputs.sum(dim=(1, 2))
        noise = self.random(lambda: {"e": torch.randn(())})["e"]
        self.x["logits"][:, 0] += seen + noise
        self.auxiliary = 1000 * seen
        self.finish_step()

    def statements(self):
        return {"own": lambda run: bistable.Statement("beta_l1", 100.0 * run.solver.k)}


def test_stability_follows_the_real_draws_and_ignores_auxiliary_state_and_shared_noise():
    solver = solver_for(replicas(n_val=200, neighbours=3), kind=WholeSet)
    data, row = solver.data, final(solver, 2)
    old, new = data.look_up("val", data.edited).inputs, data.look_up("spare").inputs
    assert row["beta_l1"][0] == pytest.approx(2 * (new - old).sum(dim=2).abs().mean().item())
    table, _ = check_bounds(solver, row)
    assert table[["name", "bound", "holds"]].iloc[-1].tolist() == ["own", 200, None]
