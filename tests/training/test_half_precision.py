import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

from bistable import Evaluation, InputError, Reweighting, Sweep, load_variables, run
from bistable.distributed.sharding import Sharding, sharded
from bistable.hypergradients.finite_difference import FiniteDifference
from tests.support import BARE, TINY, estimate_with, mlp, replicas, solver_for

HALF = "trainer.precision=bf16-mixed"


def trained(precision):
    types = set()

    def model():
        module = mlp(16, dropout=0.1)((6,), 3)
        first = next(layer for layer in module.modules() if isinstance(layer, torch.nn.Linear))
        first.register_forward_hook(lambda _, __, out: types.add((module.training, out.dtype)))
        return module

    solver = solver_for(replicas(dtype=torch.float32), Reweighting(model), T=4)
    evaluation = Evaluation(3)
    types.clear()
    Trainer(max_steps=3, callbacks=[evaluation], precision=precision, **BARE).fit(solver)
    return solver, evaluation.metrics, types


def test_only_the_products_of_training_are_rounded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (full, expected, _), (half, metrics, types) = trained("32-true"), trained("bf16-mixed")
    assert {kind for training, kind in types if training} == {torch.bfloat16}
    assert {v.dtype for part in half.variables().values() for v in part.values()} == {torch.float32}
    pd.testing.assert_frame_equal(metrics[:1], expected[:1], check_exact=True)
    moved = (half.x["logits"] - full.x["logits"]).norm() / full.x["logits"].norm()
    assert 1e-4 < moved < 0.05  # bfloat16 has 8 bits


def test_a_finite_difference_is_not_drowned():
    solver = solver_for(replicas(dtype=torch.float32), Reweighting(mlp(16)), T=2)
    _, full = estimate_with(FiniteDifference(radius=1e-3), solver)
    with sharded(Sharding(half=True)):
        _, half = estimate_with(FiniteDifference(radius=1e-3), solver)
    assert 0 < (half["logits"] - full["logits"]).norm() < 0.03 * full["logits"].norm()


@pytest.mark.slow
def test_the_precision_tells_two_jobs_apart(bistable):
    bistable("-m", *TINY, "K=2", "T=2", f"{HALF},32-true", "hydra.sweep.dir=out")
    results = Sweep("out").results()
    assert sorted(results["trainer.precision"]) == ["32-true", "bf16-mixed"]
    one, other = (load_variables(f"out/{name}")["x"]["logits"] for name in results["job"])
    assert not one.equal(other)


def test_a_run_keeps_its_precision(tmp_path):
    run(solver_for(replicas(dtype=torch.float32)), tmp_path, K=1, precision="bf16-mixed")
    with pytest.raises(InputError, match=r"trainer\.precision .*bf16-mixed"):
        run(solver_for(replicas(dtype=torch.float32)), tmp_path, K=1)


@pytest.mark.parametrize(
    "spoiled",
    ["stability.neighbours=2", "dtype=float64", "hypergradient=lowrank", "trainer.precision=bf16"],
)
def test_what_it_spoils_is_refused(bistable, spoiled):
    error = bistable(*TINY, "K=1", "T=2", HALF, spoiled, fails=True).err
    assert spoiled.split("=")[0] in error and "bf16-mixed" in error
