"""Frozen weights are held once and written once, and a run goes on with its own."""

from copy import deepcopy

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import nn

from bistable import F2SA, UD, Level, Reweighting, load_model, load_variables, run
from tests.support import replicas, solver_for, train

BYTES = 8 * 400 * 400


def model():
    backbone = nn.Sequential(nn.Linear(6, 400), nn.Tanh(), nn.Linear(400, 400))
    return nn.Sequential(backbone.requires_grad_(False), nn.Linear(400, 3)).double()


def solver_of(given, **options):
    data = replicas(repeats=2, swap=True)
    return solver_for(data, Reweighting(given), inner=Level(lr=0.05), **options)


@pytest.mark.parametrize("kind", [UD, F2SA])
def test_those_of_all_replicas_exist_once(tmp_path, kind):
    module = model()
    solver = solver_of(module, kind=kind)
    run(solver, tmp_path, K=2)
    assert sum(value.nbytes for value in solver.y.values()) < BYTES / 10
    held = solver.problem.classifier.network.module
    assert held[0][2].weight.data_ptr() == module[0][2].weight.data_ptr()
    sizes = {path.name: path.stat().st_size for path in tmp_path.glob("checkpoints/*")}
    assert sizes["last.ckpt"] < BYTES / 10 and BYTES < sizes["frozen.ckpt"] < 1.1 * BYTES
    assert load_variables(tmp_path, 1)["y"]["buffer:0.2.weight"].equal(module[0][2].weight)


@pytest.mark.slow
@pytest.mark.parametrize("given", [model, lambda: model], ids=["a module", "drawn for each repeat"])
def test_they_are_written_once_and_a_continued_run_keeps_them(tmp_path, given):
    def crash(trainer, solver, *_):
        if solver.k == 2 and armed:
            raise ZeroDivisionError

    def launch(folder, seed, **options):
        torch.manual_seed(seed)
        solver, hook = solver_of(given()), LambdaCallback(on_train_batch_start=crash)
        return solver, run(
            solver, tmp_path / folder, K=4, eval_every=1, callbacks=[hook], **options
        )

    armed = True
    with pytest.raises(ZeroDivisionError):
        launch("parts", 0)
    frozen, armed = tmp_path / "parts/checkpoints/frozen.ckpt", False
    written = frozen.stat().st_mtime_ns
    solver, whole = launch("whole", 0)
    # Under another seed a built module has other weights, which counts as an edit.
    assert launch("parts", 1, accept_edits=given is model)[1].equals(whole)
    assert frozen.stat().st_mtime_ns == written
    assert frozen.with_name("last.ckpt").stat().st_size < BYTES / 10

    test = solver.data.look_up("test")
    logits = load_model(tmp_path / "parts", 1, into=model())(test.inputs[1])
    loss = nn.functional.cross_entropy(logits, test.targets[1])
    assert loss.item() == pytest.approx(whole["test_loss"].iloc[-1])


def test_a_backbone_that_the_users_function_reuses_trains_as_a_fresh_one_does():
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout(0.3))
    untouched = deepcopy(backbone)
    models = (
        lambda: nn.Sequential(backbone, nn.Linear(4, 3)),
        lambda: nn.Sequential(deepcopy(untouched), nn.Linear(4, 3)),
    )
    solvers = [solver_for(replicas(repeats=2), Reweighting(model)) for model in models]
    shared, fresh = (train(solver, 3) for solver in solvers)
    assert shared.equals(fresh)
    assert solvers[0].y["buffer:0.1.running_mean"].abs().min() > 0
    assert backbone[1].training and backbone[0].weight.dtype == torch.float32
