import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bistable import InputError, Level, Reweighting, Unrolled, mnist10k
from bistable.data.batch import Drawn
from bistable.plugins.fastpath.lowrank import LowRank
from tests.support import (
    assert_matches_finite_differences,
    blobs,
    estimate_with,
    mlp,
    replicas,
    solver_for,
)


class Kernel(LowRank):
    def takes_kernel(self, *_):
        return True


VERSIONS = pytest.mark.parametrize("version", [Kernel(), LowRank(12)], ids=["kernel", "pytorch"])


@pytest.mark.slow
@settings(max_examples=120)
@given(
    hidden=st.sampled_from([(), (1,), (7,), (33,), (70,)]),
    activation=st.sampled_from(["elu", "relu", "tanh"]),
    features=st.integers(1, 12) | st.sampled_from([64, 130]),
    classes=st.sampled_from([2, 5, 34]),
    density=st.sampled_from([1.0, 0.2]),
    T=st.integers(1, 9),
    B=st.integers(1, 6) | st.sampled_from([8, 13, None]),
    val_batch=st.sampled_from([1, 5, 40, None]),
    n_train=st.sampled_from([2, 30]),  # two samples must repeat within a batch
    block_rows=st.none() | st.integers(1, 24),
    decay=st.sampled_from([0.0, 0.4, 4.0]),  # at 4, a step forgets W altogether
    schedule=st.sampled_from(["constant", "inverse", "inverse_sqrt"]),
    neighbours=st.integers(0, 2),
)
def test_equals_unrolled(
    hidden,
    activation,
    features,
    classes,
    density,
    T,
    B,
    val_batch,
    n_train,
    block_rows,
    decay,
    schedule,
    neighbours,
):
    source = blobs(shape=(features,), classes=classes, density=density)
    solver = solver_for(
        replicas(source, n_train=n_train, repeats=2, swap=neighbours > 0, neighbours=neighbours),
        Reweighting(mlp(*hidden, activation=activation if hidden else "elu")),
        T=T,
        inner=Level(lr=0.25, batch_size=B, weight_decay=decay, schedule=schedule),
        outer=Level(lr=1, batch_size=val_batch),
    )
    generator = torch.Generator().manual_seed(0)
    for value in (*solver.x.values(), *solver.y.values()):  # so that the copies differ
        value += 0.3 * torch.randn(value.shape, generator=generator, dtype=value.dtype)
    expected = estimate_with(Unrolled(), solver)
    for version in Kernel(), LowRank(block_rows or 256):
        torch.testing.assert_close(estimate_with(version, solver), expected, rtol=0, atol=1e-10)


@VERSIONS
@pytest.mark.parametrize("model", [mlp(), mlp(40), mlp(40, activation="tanh")])
@pytest.mark.parametrize("T", [2, 20], ids=["adjoint in factors", "adjoint formed"])
def test_matches_finite_differences(version, model, T):
    data = replicas(blobs(shape=(40,), density=0.2), swap=True)
    inner = Level(lr=0.1, batch_size=5, weight_decay=0.3)
    assert_matches_finite_differences(
        version, solver_for(data, Reweighting(model), T=T, inner=inner)
    )


@VERSIONS
@pytest.mark.parametrize("activation", ["elu", "relu", "tanh"])
@pytest.mark.parametrize("stored", [np.float32, np.float64, np.uint8, np.int32])
@pytest.mark.parametrize("T", [2, 20])
def test_float32_is_exact_to_its_rounding(version, activation, stored, T):
    source = blobs(shape=(5, 8), density=0.2)
    inputs = abs(source.inputs) * (40 if stored is np.uint8 else 1)
    data = replicas(dataclasses.replace(source, inputs=inputs.astype(stored)), dtype=torch.float32)
    model, inner = mlp(70, activation=activation), Level(lr=0.05, weight_decay=0.1)
    solver = solver_for(data, Reweighting(model), T=T, inner=inner)
    expected = estimate_with(Unrolled(), solver)
    torch.testing.assert_close(estimate_with(version, solver), expected, rtol=1e-4, atol=1e-6)


@VERSIONS
@pytest.mark.parametrize("activation", ["elu", "relu", "tanh"])
@pytest.mark.parametrize("scale", [0, 300], ids=["at the kink", "saturated"])
def test_extreme_activations(version, activation, scale):
    solver = solver_for(problem=Reweighting(mlp(9, activation=activation)), T=3)
    for name in "linear0.weight", "linear0.bias":
        solver.y[name] *= scale
    torch.testing.assert_close(estimate_with(version, solver), estimate_with(Unrolled(), solver))


@VERSIONS
@pytest.mark.parametrize("activation", ["elu", "relu", "tanh"])
@pytest.mark.parametrize(("name", "value"), [("linear0.bias", math.nan), ("head.bias", math.inf)])
def test_divergence_spreads_within_its_replica_alone(version, activation, name, value):
    problem = Reweighting(mlp(9, activation=activation))
    solver = solver_for(replicas(repeats=2), problem, T=3)
    solver.y[name][0, 1] = value
    y, gradient = estimate_with(version, solver)
    for result in gradient["logits"], y["linear0.weight"], y["head.weight"]:
        assert result[0].isnan().any()
        assert result[1].isfinite().all()


@VERSIONS
def test_any_storage_of_y_serves(version):
    solver = solver_for(replicas(swap=True), T=3)
    solver.y = {name: value.contiguous() for name, value in solver.y.items()}
    torch.testing.assert_close(estimate_with(version, solver), estimate_with(Unrolled(), solver))


def test_no_step_reads_what_an_earlier_one_left():
    """The kernel keeps its workspace, with the Gram matrix that the copies of a repeat share."""
    for seed, k in (0, 0), (0, 1), (1, 1):
        data = replicas(blobs(shape=(40,), density=0.2, seed=seed), swap=True)
        solver = solver_for(data, Reweighting(mlp(40)), T=3)
        expected = estimate_with(Unrolled(), solver, k)
        torch.testing.assert_close(estimate_with(Kernel(), solver, k), expected)


def test_the_kernel_refuses_what_does_not_fit():
    solver = solver_for()
    (y, inner), outer = solver.inner_loop(0), solver.outer_batch(0)

    def changed(rows, targets):
        return Drawn(outer.pool, rows, outer.seeds, outer.labels | {"targets": targets})

    for x, start, val in [
        ({"logits": solver.x["logits"][:, :1]}, y, outer),
        ({"logits": solver.x["logits"].float()}, y, outer),
        (solver.x, y | {"head.bias": y["head.bias"][:, :2]}, outer),
        (solver.x, y, changed(outer.rows, outer.targets + 3)),
        (solver.x, y, changed(outer.rows, outer.targets[:, :2])),
        (solver.x, y, changed(outer.rows + 400, outer.targets)),
    ]:
        with pytest.raises((IndexError, ValueError)):
            Kernel()(solver.problem, x, start, inner, val)


@pytest.mark.parametrize(
    ("density", "batch_size", "block_rows", "kernel"),
    [(1, 8, None, True), (1, 128, None, False), (0.1, 128, None, True), (1, 8, 64, False)],
)
def test_which_version_runs(density, batch_size, block_rows, kernel):
    data = replicas(blobs(shape=(200,), density=density))
    solver = solver_for(data, T=4, inner=Level(lr=0.1, batch_size=batch_size))
    network, steps = solver.problem.classifier.network.engine, solver.inner_loop(0)[1]
    assert LowRank(block_rows).takes_kernel(network, steps, solver.outer_batch(0)) == kernel


@pytest.mark.parametrize("T", [1, 40, 60])
def test_is_chosen_and_exact_in_the_papers_setting(T):
    data = replicas(mnist10k(), n_train=2000, swap=True)
    solver = solver_for(data, Reweighting(), T=T, inner=Level(lr=0.01))
    assert solver.hypergradient.name == "lowrank"
    assert data.pool.sparse
    expected = estimate_with(Unrolled(), solver)
    assert expected[1]["logits"].abs().max() > 1e-5
    torch.testing.assert_close(estimate_with(LowRank(), solver), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("model", [mlp(4, 4), mlp(4, dropout=0.1), mlp(4, batch_norm=True)])
def test_other_models_fall_back_or_are_refused(model):
    assert solver_for(problem=Reweighting(model)).hypergradient.name == "unrolled"
    with pytest.raises(InputError, match="hypergradient=auto"):
        solver_for(problem=Reweighting(model), hypergradient=LowRank())
