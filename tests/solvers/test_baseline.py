"""`Baseline` against ordinary PyTorch, and beside the other solvers in a sweep."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from torch import nn
from torch.utils.data import TensorDataset

from bistable import (
    L2RW,
    SGD,
    Baseline,
    Classification,
    InputError,
    Level,
    Replicas,
    Reweighting,
    Sets,
    Split,
    Sweep,
    WeightNet,
    load_model,
    load_variables,
    run,
)
from bistable.core.counts import spent
from bistable.measurements.gaps import gaps
from bistable.problems.features import Features
from bistable.problems.linear_cleaning import LinearCleaning
from tests.stored_runs import findings_of
from tests.support import (
    QUIET,
    SMALL,
    TINY,
    blobs,
    final,
    mentions,
    mlp,
    regression_replicas,
    replicas,
    solver_for,
    summary_of,
    train,
    vendors,
)

KINDS = ["uniform", "val_only", "oracle", "inverse_frequency"]
INNER = Level(lr=0.1, batch_size=6, momentum=0.9, weight_decay=0.01)


def small_cnn():
    layers = [nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 3)]
    return nn.Sequential(*layers)


def baseline(kind="uniform", data=None, problem=None, inner=INNER, T=2):
    return Baseline(problem or Reweighting(mlp(5)), data or replicas(), T=T, inner=inner, kind=kind)


def module_of(solver, replica):
    params = {name: value[replica].clone() for name, value in solver.y.items()}
    return deepcopy(solver.problem.classifier.network.module_with(params))


def sample_weights(kind, data, repeat):
    """Each training sample's weight, with a mean of 1."""
    labels, rows = data.sets["train"].targets[repeat], data.sets["train"].rows[repeat]
    weights = {
        "oracle": (labels == data.samples.targets[rows]).astype(float),
        "inverse_frequency": np.array([1 / (labels == label).sum() for label in labels]),
    }.get(kind, np.ones(len(labels)))
    return torch.tensor(weights / weights.mean())


def plain_loop(module, inner, batches):
    """Train by PyTorch's own tools, on batches of (inputs, labels, weights)."""
    optimizer = torch.optim.SGD(
        module.parameters(), inner.lr, inner.momentum, weight_decay=inner.weight_decay
    )
    module.train().requires_grad_()
    for inputs, labels, weights in batches:
        optimizer.zero_grad()
        losses = nn.functional.cross_entropy(module(inputs), labels, reduction="none")
        (weights * losses).mean().backward()
        optimizer.step()
    return module


@pytest.mark.parametrize("kind", KINDS)
def test_it_equals_a_plain_pytorch_loop(kind):
    K, T, repeat, inner = 3, 2, 1, INNER
    data = replicas(blobs(shape=(1, 4, 4)), repeats=2)
    solver = baseline(kind, data, Reweighting(small_cnn), inner, T)
    on, weights = "val" if kind == "val_only" else "train", sample_weights(kind, data, repeat)
    drawn = (data.draw(on, inner.batch_size, range(n, n + 1)) for n in range(K * T))
    batches = [(b.inputs[repeat], b.targets[repeat], weights[b.positions[repeat]]) for b in drawn]
    expected = plain_loop(module_of(solver, repeat), inner, batches).state_dict()
    train(solver, K)
    torch.testing.assert_close(module_of(solver, repeat).state_dict(), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_without_twins_the_validation_loss_is_held_out_unless_it_is_trained_on(kind):
    columns = gaps(baseline(kind, replicas(swap=False)))
    if kind == "val_only":
        assert "heldout_loss" not in columns
    else:
        assert columns["heldout_loss"].value.equal(columns["val_loss"].value)


def test_it_has_the_start_and_the_batches_of_tsgd_and_takes_no_second_derivative():
    """With its x held at 0, TSGD weights every sample by a half."""
    held = solver_for(T=2, inner=Level(lr=0.2), outer=Level(lr=0.0))
    solver = baseline(inner=Level(lr=0.1))
    train(held, 3)
    before = dict(vars(spent()))
    for k in range(3):
        solver.training_step(k)
    cost = {name: value - before[name] for name, value in vars(spent()).items()}
    assert cost == {"samples": 3 * 2 * 8, "gradients": 3 * 2, "products": 0}
    torch.testing.assert_close(solver.y, held.y, rtol=0, atol=1e-12)


class Jittered(TensorDataset):
    def __getitem__(self, i):
        image, label = super().__getitem__(i)
        return image + torch.randn(()), label


@pytest.mark.parametrize("by", ["augment", "transforms"])
def test_val_only_trains_on_augmented_samples_and_is_scored_on_plain_ones(by):
    source = blobs(n=100, shape=(1, 8, 8))
    tensors = torch.tensor(source.inputs), torch.tensor(source.targets)
    if by == "transforms":
        source = Sets(Jittered(*tensors), plain=TensorDataset(*tensors))
    data = Replicas(source, Split(augment=by == "augment"), swap=True, dtype=torch.float64)
    solver, seen = baseline("val_only", data, inner=Level(lr=0.1, batch_size=20), T=1), []
    loss = solver.weighted.inner_loss
    solver.weighted.inner_loss = lambda x, y, batch: seen.append(batch) or loss(x, y, batch)
    solver.training_step(0)
    [batch], plain = seen, data.draw("val", 20, range(1))
    assert (batch.rows == plain.rows).all() and plain.inputs.equal(tensors[0][plain.rows])
    assert (batch.inputs != plain.inputs).flatten(2).any(dim=2).double().mean() > 0.8


def test_only_val_only_has_a_gap_and_none_has_a_gain_or_learned_weights(tmp_path):
    for kind in ("uniform", "val_only"):
        data = replicas(blobs(shape=(20,)), swap=True, folds=2, control=True, n_val=8)
        solver = baseline(kind, data, WeightNet(mlp(5)), Level(lr=0.1))
        last = run(solver, tmp_path / kind, K=4, eval_every=4).iloc[-1]
        for gap in last[["swap_gap", "fold_gap"]]:
            assert gap > 0.01 if kind == "val_only" else abs(gap) < 1e-12
        assert not {"gain", "control_loss", "auroc"} & set(last.index)
        assert not (tmp_path / kind / "learned.csv").exists()
        assert not findings_of(tmp_path / kind, "gain")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: baseline("oracle", replicas(noise=0)), "none were planted"),
        (lambda: baseline("inverse_frequency", regression_replicas()), "these data have none"),
        (lambda: baseline(problem=Features(mlp(5))), "Features is not"),
        (lambda: baseline(problem=LinearCleaning()), "LinearCleaning is not"),
    ],
)
def test_what_it_cannot_do_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_inverse_frequency_lowers_the_balanced_error():
    def error(kind):
        split = Split(n_train=600, n_val=20, n_test=300, imbalance=50)
        data = Replicas(blobs(2000, shape=(2,), classes=2, seed=2), split, repeats=3)
        solver = baseline(kind, data, Reweighting(mlp()), Level(lr=0.2, batch_size=64), T=60)
        return final(solver, 1)["test_balanced_error"].mean()

    assert error("inverse_frequency") < error("uniform") - 0.05


@pytest.mark.parametrize("make", [Baseline, L2RW])
def test_a_run_continues_exactly(tmp_path, make):
    def solver():
        own = {"kind": "oracle"} if make is Baseline else {"outer": Level(lr=0)}
        problem = Reweighting(mlp(4, batch_norm=True, dropout=0.2))
        return make(problem, replicas(swap=True), T=2, inner=INNER, **own)

    class Stop(Callback):
        def on_train_batch_start(self, trainer, solver, *_):
            if solver.k == 1 and not Path(tmp_path / "go").exists():
                raise RuntimeError("stopped")

    with pytest.raises(Exception, match="stopped"):
        run(solver(), tmp_path / "parts", K=3, eval_every=1, callbacks=[Stop()])
    assert summary_of(tmp_path / "parts")["k"] == 1
    (tmp_path / "go").touch()
    for name in ("parts", "whole"):
        run(solver(), tmp_path / name, K=3, eval_every=1, callbacks=[Stop()])
    for file in ("metrics.csv", "recalls.csv"):
        assert (tmp_path / "parts" / file).read_text() == (tmp_path / "whole" / file).read_text()
    parts, whole = (load_variables(tmp_path / name) for name in ("parts", "whole"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_sgd_says_that_its_test_labels_are_noisy_too():
    def notes(noise):
        data = replicas(single_level=True, noise=noise)
        return " ".join(SGD(Classification(mlp()), data, inner=Level(lr=0.1)).notes())

    assert mentions(notes(0.3), "data.noise=0.3", "test labels", "solver=baseline")
    assert not notes(0)


@pytest.mark.slow
def test_the_terminal_and_the_page_of_sgd_point_to_the_baseline(bistable):
    said = bistable(*SMALL, "logger=none", "solver=sgd", "K=2", "hydra.run.dir=out")
    assert "solver=baseline" in said.out + said.err
    assert "solver=baseline" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_one_sweep_ranks_the_kinds_with_the_other_solvers(bistable):
    sweep = "-m solver=tsgd,l2rw,baseline solver.kind=uniform,oracle K=2 T=2 hydra.sweep.dir=out"
    said = bistable(*SMALL, "logger=none", *sweep.split())
    solvers = ["tsgd", "l2rw", "baseline (uniform)", "baseline (oracle)"]
    assert pd.read_csv("out/results.csv")["solver"].tolist() == solvers
    comparisons = pd.read_csv("out/comparisons.csv").query("metric == 'test_loss'")
    assert len(comparisons) == 6 and set(comparisons["repeats"]) == {2}
    assert comparisons["caveat"].isna().all()
    [ranking] = findings_of("out", "ranking")
    for name in ("TSGD", "L2RW", "uniform baseline", "oracle baseline"):
        assert name.lower() in f"{ranking.text} {ranking.detail}".lower()
        assert name in Path("out/report.html").read_text()
    assert "oracle baseline" in said.out
    for job in ("solver=l2rw", "solver=baseline,solver.kind=oracle"):
        assert load_model(f"out/{job}")(torch.zeros(1, 1, 28, 28)).shape == (1, 10)


@pytest.mark.slow
def test_resume_adds_solvers_and_kinds_to_a_sweep_of_both(bistable):
    sweep = "-m solver=tsgd,baseline solver.kind=oracle K=1 T=1 hydra.sweep.dir=out"
    bistable(*TINY, *sweep.split())
    bistable("--resume", "out", "solver=l2rw")
    bistable("--resume", "out", "solver.kind=val_only")
    solvers = sorted(run.settings["solver"] for run in Sweep("out").runs)
    assert solvers == ["baseline (oracle)", "baseline (val_only)", "l2rw", "tsgd"]
    assert "solver.knd" in bistable("--resume", "out", "solver.knd=uniform", fails=True).err


def test_a_key_that_no_swept_solver_has_is_still_refused(bistable):
    said = bistable(*TINY, "-m", "solver=tsgd,soba", "solver.kind=oracle", fails=True)
    assert "solver.kind" in said.err


@pytest.mark.slow
def test_beside_source_weights_they_show_no_shares(bistable):
    sweep = "-m problem=source_weights solver=tsgd,l2rw,baseline K=2 T=2 repeats=2 folds=2"
    bistable(QUIET[0], *vendors(), *sweep.split(), "model=linear", "hydra.sweep.dir=out")
    results = pd.read_csv("out/results.csv").set_index("solver")
    assert results["share_0"].notna().tolist() == [True, False, False]
    assert results["gain"].notna().tolist() == [True, True, False]
    assert len(findings_of("out", "ranking")) == 1
