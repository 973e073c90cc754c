"""The closed form for linear models, against autograd on a subclass, which has none."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bistable import BOME, F2SA, SABA, SOBA, AmIGO, Level, Reweighting
from bistable.plugins.fastpath.linear import LinearClosedForm
from bistable.problems.linear_cleaning import LinearCleaning
from tests.support import blobs, mlp, replicas, solver_for, train

PROBLEMS = {"linear": (Reweighting, mlp()), "linear_cleaning": (LinearCleaning,)}
DENSE = blobs(shape=(7, 11), classes=5)
PIXELS = replace(DENSE, inputs=(40 * DENSE.inputs).clip(0, 255).astype(np.uint8))


@pytest.fixture
def calls(monkeypatch):
    """One entry for each call of the closed form."""
    seen, call = [], LinearClosedForm.__call__
    monkeypatch.setattr(LinearClosedForm, "__call__", lambda *given: seen.append(1) or call(*given))
    return seen


def both(name, source=DENSE, copies=None, **options):
    kind, *given = PROBLEMS[name]
    copies = {"repeats": 2, "swap": True, "neighbours": 1} | (copies or {})
    options = {"kind": SOBA, "inner": Level(lr=0.02, batch_size=7, weight_decay=0.3)} | options
    return [
        solver_for(replicas(source, **copies), each(*given), **options)
        for each in (kind, type("Subclass", (kind,), {}))
    ]


def random_point(solver, size=0.3):
    torch.manual_seed(0)
    parts = solver.x, solver.y, solver.y
    return [{name: size * torch.randn_like(v) for name, v in part.items()} for part in parts]


def derivatives(solver, x, y, v, batch, weights=None):
    return [
        (each.gradient(x, y, batch, weights), each.products(x, y, v, batch, weights))
        for each in (solver.f, solver.g)
    ]


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("source", [DENSE, PIXELS], ids=["floats", "pixels"])
@pytest.mark.parametrize(("size", "weighted"), [(1, False), (64, True), (150, False), (65, True)])
def test_derivatives_are_those_of_autograd(name, source, size, weighted, calls):
    closed, plain = both(name, source)
    point, weights = random_point(closed), torch.rand(6, size).double() if weighted else None
    for drawn in ("train", "val"):  # copies share the one, and differ in the other
        given = *point, closed.data.draw(drawn, size, range(1)), weights
        found, expected = derivatives(closed, *given), derivatives(plain, *given)
        torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-12)
    assert len(calls) == 8


@pytest.mark.parametrize("name", PROBLEMS)
def test_saturated_logits_and_other_layouts_and_storage(name, tmp_path, calls):
    np.save(tmp_path / "inputs.npy", DENSE.inputs)
    closed, plain = both(name, replace(DENSE, inputs=np.load(tmp_path / "inputs.npy", "r")))
    point = [{n: v.mT.contiguous().mT for n, v in p.items()} for p in random_point(closed, 300)]
    given = *point, closed.data.draw("train", 9, range(2))[4:]
    torch.testing.assert_close(derivatives(closed, *given), derivatives(plain, *given))
    assert len(calls) == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_float32_differs_by_rounding(name):
    closed, plain = both(name, PIXELS, {"dtype": torch.float32})
    given = *random_point(closed), closed.data.draw("train", 70, range(1))
    torch.testing.assert_close(derivatives(closed, *given), derivatives(plain, *given))


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    "options",
    [{"kind": kind} for kind in (SABA, AmIGO, F2SA)]
    + [{"kind": BOME, "T": 3, "inner": Level(lr=0.01, optimizer="adam", weight_decay=0.1)}],
)
def test_solvers_take_the_same_steps(name, options, calls):
    closed, plain = both(name, **options)
    train(plain, 3)
    assert not calls
    train(closed, 3)
    assert calls
    torch.testing.assert_close(closed.variables(), plain.variables(), rtol=1e-9, atol=1e-11)


def test_what_the_kernel_does_not_know_is_left_to_autograd(calls):
    closed, plain = both("linear")
    (x, y, v), batch = random_point(closed), closed.data.draw("train", 5, range(1))
    for given in [
        (x, y, v, batch.replace(inputs=batch.inputs.flip(2))),
        (x | {"more": x["logits"]}, y, v, batch),
        (x, y, {name: value[:1] for name, value in v.items()}, batch),
    ]:
        expected = plain.g.products(*given)
        torch.testing.assert_close(closed.g.products(*given), expected, rtol=0, atol=0)
    assert not calls


def test_a_replica_that_diverges_stays_alone_and_a_short_x_is_refused():
    closed, _ = both("linear")
    (x, y, v), batch = random_point(closed), closed.data.draw("train", 5, range(1))
    y["head.weight"][2, 0, 0] = torch.nan
    for part in closed.g.products(x, y, v, batch):
        for value in part.values():
            assert value.flatten(1).isnan().any(dim=1).tolist() == [i == 2 for i in range(6)]
    with pytest.raises(IndexError, match="position"):
        closed.g.gradient({"logits": x["logits"][:, :1]}, y, batch)
