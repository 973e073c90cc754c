"""`vmap` and compiled steps give the values of the plain loop over the replicas."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch._inductor.config
from torch import nn

from bistable import SGD, Classification, InputError, Level, Reweighting, Unrolled
from bistable.models.zoo.cnn import CNN
from bistable.problems.regimes import Convex
from tests.support import (
    blobs,
    estimate_with,
    final,
    mentions,
    mlp,
    regression_replicas,
    replicas,
    solver_for,
)

IMAGES = blobs(shape=(1, 6, 6))


class Branching(nn.Linear):
    def __init__(self):
        super().__init__(36, 3)

    def forward(self, images):
        logits = super().forward(images.flatten(1))
        return logits if logits.sum() > 0 else logits.tanh()


def solver_of(model, repeats=2, **options):
    return solver_for(
        replicas(IMAGES, repeats=repeats, swap=True), Reweighting(model), T=3, **options
    )


@pytest.mark.parametrize(
    ("model", "maps"),
    [
        (CNN, True),
        (mlp(5, 4, dropout=0.3, batch_norm=True), True),
        (mlp(5, shift=1), False),
        (Branching, False),
    ],
)
def test_vmap_is_taken_where_it_gives_the_loops_values(model, maps):
    default, loop = solver_of(model), solver_of(model)
    loop.problem.classifier.network.engine.maps = False
    assert default.problem.classifier.network.engine.is_faster(default.outer_batch(0)) == maps
    expected = estimate_with(Unrolled(), loop)
    torch.testing.assert_close(estimate_with(Unrolled(), default), expected, rtol=0, atol=1e-12)


def test_elu_has_pytorchs_second_derivative_at_zero():
    """The blank border of a digit reaches the CNN's first ELU as exactly zero."""
    data = replicas(replace(IMAGES, inputs=IMAGES.inputs * (np.arange(6) >= 4)), swap=True)
    assert solver_for(data, Reweighting(CNN)).problem.classifier.network.engine.maps


def test_few_replicas_large_models_and_large_batches_take_the_loop():
    few, large, small = solver_of(CNN, repeats=1), solver_of(mlp(3000, dropout=0.1)), solver_of(CNN)
    for solver, size in (few, 8), (large, 8), (small, 2000):
        batch = solver.data.draw("train", size, range(1))
        assert not solver.problem.classifier.network.engine.is_faster(batch)


@pytest.fixture(params=["traced", pytest.param("compiled", marks=pytest.mark.slow)])
def compiler(request, monkeypatch):
    """The quick version runs the traced graphs as they are."""
    if request.param == "traced":
        monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graph)


def test_compiled_steps_give_the_same_run(compiler):
    def run(compiled):
        inner = Level(lr=0.2, batch_size=4, weight_decay=0.1, schedule="inverse_sqrt")
        solver = solver_of(mlp(5, dropout=0.3, batch_norm=True), inner=inner)
        if compiled:
            solver.compile()
        return final(solver, 3), solver.variables()

    (metrics, variables), (expected_metrics, expected) = run(True), run(False)
    assert expected["x"]["logits"].abs().max() > 1e-3
    torch.testing.assert_close(variables, expected, rtol=0, atol=1e-11)
    assert metrics["swap_gap"].tolist() == pytest.approx(expected_metrics["swap_gap"].tolist())


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["traced"], indirect=True)
@pytest.mark.parametrize(
    "make",
    [
        lambda: solver_for(
            regression_replicas(repeats=2), Convex(), T=4, hypergradient=Unrolled(2)
        ),
        lambda: solver_of(mlp(5, 4)),
        lambda: solver_of(mlp(3000, dropout=0.1), inner=Level(lr=0.002)),
        lambda: SGD(Classification(CNN), replicas(IMAGES, single_level=True), inner=Level(lr=0.1)),
    ],
)
def test_other_problems_and_solvers_compile(compiler, make, capsys):
    compiled, plain = make(), make()
    compiled.compile()
    final(compiled, 3), final(plain, 3)
    assert capsys.readouterr().err.count("Compiling the inner step (forward)") == 1
    torch.testing.assert_close(compiled.variables(), plain.variables(), rtol=0, atol=1e-11)


class Tempered(Convex):
    def __init__(self):
        super().__init__()
        self.factor, self.terms = torch.tensor(1.0), torch.ones(2)

    def inner_loss(self, x, y, batch):
        return self.factor * self.terms.mean() * super().inner_loss(x, y, batch)


def test_compiled_code_follows_a_tensor_that_is_changed_in_place(compiler):
    compiled, plain = (solver_for(regression_replicas(), Tempered()) for _ in range(2))
    compiled.compile()
    for solver in compiled, plain:
        final(solver, 1)
        solver.problem.factor.fill_(0.5)
        solver.problem.terms[0] = 0.2
        final(solver, 2)
    torch.testing.assert_close(compiled.variables(), plain.variables(), rtol=0, atol=1e-11)


class Annealed(Convex):
    factor = 1.0

    def inner_loss(self, x, y, batch):
        self.factor *= 0.9
        return self.factor * super().inner_loss(x, y, batch)


@pytest.mark.parametrize("compiler", ["traced"], indirect=True)
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: solver_of(Branching), "must not depend on the values"),
        (lambda: solver_of(mlp(5, shift=1)), "cannot share the random numbers"),
        (lambda: solver_for(regression_replicas(), Annealed()), r"problem\.factor changes"),
    ],
)
def test_what_compiled_code_would_get_wrong_is_refused(compiler, make, message):
    solver = make()
    solver.compile()
    with pytest.raises(InputError, match=message):
        final(solver, 2)


def test_a_missing_compiler_is_named(bistable):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        outcome = bistable("compile=true", "problem=convex", "logger=none", fails=True)
    assert mentions(outcome.err, "compile=true", "C++", "CXX")
