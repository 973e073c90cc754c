import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import blobs, estimate_with, mlp, replicas, solver_for

from bistable import InputError, Level, Reweighting, Unrolled, mnist10k
from bistable.hypergradients.lowrank import LowRank


@settings(max_examples=120)
@given(
    hidden=st.sampled_from([(), (1,), (7,), (33,)]),
    activation=st.sampled_from(["elu", "relu", "tanh"]),
    features=st.integers(1, 12),
    classes=st.sampled_from([2, 5, 34]),
    density=st.sampled_from([1.0, 0.2]),
    T=st.integers(1, 9),
    B=st.integers(1, 6),
    val_batch=st.sampled_from([1, 5, 40]),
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
        Reweighting(mlp(*hidden, activation=activation)),
        T=T,
        inner=Level(lr=0.25, batch_size=B, weight_decay=decay, schedule=schedule),
        outer=Level(lr=1, batch_size=val_batch),
    )
    generator = torch.Generator().manual_seed(0)
    for value in (*solver.x.values(), *solver.y.values()):  # so that the copies differ
        value += 0.3 * torch.randn(value.shape, generator=generator, dtype=value.dtype)
    expected = estimate_with(Unrolled(), solver)
    actual = estimate_with(LowRank(block_rows), solver)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)


def test_is_chosen_and_exact_in_the_papers_setting():
    data = replicas(mnist10k(), n_train=2000, swap=True)
    solver = solver_for(data, Reweighting(), T=40, inner=Level(lr=0.01))
    assert solver.hypergradient.name == "lowrank"
    assert data.pool.sparse is not None
    expected = estimate_with(Unrolled(), solver)
    assert expected[1]["logits"].abs().max() > 1e-4
    torch.testing.assert_close(estimate_with(LowRank(), solver), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("model", [mlp(4, 4), mlp(4, dropout=0.1), mlp(4, batch_norm=True)])
def test_other_models_fall_back_or_are_refused(model):
    assert solver_for(problem=Reweighting(model)).hypergradient.name == "unrolled"
    with pytest.raises(InputError, match="hypergradient=auto"):
        solver_for(problem=Reweighting(model), hypergradient=LowRank())
