from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.utils.data import TensorDataset
from torchvision.transforms import functional

from bistable import (
    SOBA,
    UD,
    Distillation,
    FewShot,
    InputError,
    LeNet,
    Network,
    Replicas,
    Reweighting,
    Samples,
    Split,
    Unrolled,
)
from bistable.core.params import replicate
from bistable.data.augmentation import augmented
from bistable.distributed.sharding import Sharding, sharded
from bistable.plugins.fastpath.linear import LinearClosedForm
from bistable.plugins.fastpath.lowrank import LowRank
from tests.support import TINY, blobs, estimate_with, mlp, solver_for, summary_of

FLOATS = blobs(n=120, shape=(2, 12, 12))
PIXELS = replace(FLOATS, inputs=(40 * FLOATS.inputs - 40).clip(0, 255).astype(np.uint8))
DATASET = TensorDataset(torch.tensor(FLOATS.inputs), torch.tensor(FLOATS.targets))


def data_of(source=PIXELS, augment=True, **options):
    split = Split(n_train=30, n_val=20, n_test=20, augment=augment)
    return Replicas(source, split, dtype=torch.float64, **options)


@pytest.mark.parametrize(("height", "width", "padding"), [(32, 32, [4, 4]), (8, 16, [2, 1])])
def test_each_of_torchvisions_crops_and_flips_is_equally_likely(height, width, padding):
    image = 1 + torch.arange(height * width).float().view(1, height, width)
    padded, outcomes = functional.pad(image, padding), {}
    for top, left in np.ndindex(2 * padding[1] + 1, 2 * padding[0] + 1):
        crop = functional.crop(padded, top, left, height, width)
        for each in (crop, functional.hflip(crop)):
            outcomes[each.numpy().tobytes()] = len(outcomes)
    results = augmented(image.expand(1, 3000, -1, -1, -1), np.arange(3000)[None])[0]
    drawn = np.array([outcomes[each.tobytes()] for each in results.numpy()])
    assert chisquare(np.bincount(drawn, minlength=len(outcomes))).pvalue > 0.001
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.06


@pytest.mark.parametrize("source", [PIXELS, FLOATS, DATASET], ids=["pixels", "floats", "dataset"])
def test_only_training_batches_are_augmented(source):
    data, plain = data_of(source), data_of(source, augment=False)
    one, other = (each.draw("train", 40, range(1)) for each in (data, plain))
    assert (one.inputs != other.inputs).flatten(2).any(dim=2).sum() > 35
    assert one.targets.equal(other.targets)
    assert data.draw("val", 9, range(1)).inputs.equal(plain.draw("val", 9, range(1)).inputs)
    for name in ("train", "val", "test"):
        assert data.look_up(name).inputs.equal(plain.look_up(name).inputs)


def test_a_sample_looks_the_same_however_its_step_is_read():
    data = data_of(repeats=2, swap=True)
    whole = data.draw("train", 5, range(2, 5)).inputs
    assert data.draw("train", 5, range(3, 4)).inputs.equal(whole[:, 5:10])
    assert data.draw("train", 5, range(2, 5))[3:][1::2].inputs.equal(whole[:, 4::2])
    assert whole[0].equal(whole[1]) and whole[2].equal(whole[3])
    assert data_of().draw("train", 5, range(2, 5)).inputs[0].equal(whole[0])
    with data.as_replica(3):
        assert data.draw("train", 5, range(2, 5)).inputs[0].equal(whole[3])


def test_crops_differ_between_steps_repeats_and_seeds():
    same = replace(FLOATS, inputs=FLOATS.inputs[[0] * 120], benchmark=True)
    data = data_of(same, repeats=2)
    first, second = (data.draw("train", 5, range(k, k + 1)).inputs for k in (0, 1))
    reseeded = data_of(same, seed=1).draw("train", 5, range(1)).inputs
    assert not any(first[0].equal(other) for other in (first[1], second[0], reseeded[0]))


def test_a_single_levels_twin_gets_the_same_crops():
    same = replace(FLOATS, inputs=FLOATS.inputs[[0] * 120], benchmark=True)
    original, twin = data_of(same, single_level=True, swap=True).draw("train", 9, range(1)).inputs
    assert original.equal(twin) and not original[0].equal(original[1])


def test_the_parts_of_several_processes_add_up_to_the_whole():
    data, network = data_of(), Network(LeNet)
    network.prepare(data)
    params, parts = replicate([network.start()], 1, torch.float64, data.pool.device), []
    for rank in range(2):
        with sharded(Sharding(rank, 2, dry_run=True)):
            parts.append(network(dict(params), data.draw("train", 7, range(1, 2)), train=True))
    whole = network(params, data.draw("train", 7, range(1, 2)), train=True)
    torch.testing.assert_close(sum(parts), whole, rtol=0, atol=1e-12)


@pytest.mark.slow
def test_a_run_that_continues_a_shorter_one_equals_one_that_went_through(bistable):
    job = *TINY, "T=2", "eval_every=2", "data.augment=true", "hypergradient=unrolled"
    bistable("-m", *job, "K=2,4", "hydra.sweep.dir=out")
    bistable(*job, "K=4", "hydra.run.dir=whole")
    assert summary_of("out/K=4")["continued_from"]
    assert Path("out/K=4/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()


@pytest.mark.parametrize("source", [PIXELS, FLOATS], ids=["pixels", "floats"])
@pytest.mark.parametrize("kernel", [True, False])
def test_the_low_rank_path_equals_unrolled(source, kernel, monkeypatch):
    monkeypatch.setattr(LowRank, "takes_kernel", lambda *_: kernel)
    solver = solver_for(data_of(source, repeats=2, swap=True), Reweighting(mlp(33)), T=3)
    torch.testing.assert_close(estimate_with(LowRank(), solver), estimate_with(Unrolled(), solver))


def test_the_linear_closed_form_equals_autograd(monkeypatch):
    calls, call, ends = [], LinearClosedForm.__call__, []
    monkeypatch.setattr(LinearClosedForm, "__call__", lambda *args: calls.append(1) or call(*args))
    for problem in (Reweighting, type("Subclass", (Reweighting,), {})):
        solver = solver_for(data_of(swap=True), problem(mlp()), SOBA)
        for k in range(3):
            solver.training_step(k)
        ends.append(solver.output())
    assert len(calls) == 6
    torch.testing.assert_close(*ends)


@pytest.mark.parametrize("shape", [(6,), (8, 8), (8, 8, 3)])
def test_other_inputs_are_refused(shape):
    with pytest.raises(InputError, match=r"shape.*data\.augment=false"):
        data_of(blobs(shape=shape))


def test_what_it_would_spoil_or_leave_unchanged_is_refused():
    masks = Samples(FLOATS.inputs, FLOATS.inputs[:, 0], benchmark=True)
    with pytest.raises(InputError, match=r"'targets'.*data\.augment=false"):
        data_of(masks)
    with pytest.raises(InputError, match=r"distillation.*data\.augment=false"):
        solver_for(data_of(), Distillation(mlp()), UD)
    with pytest.raises(InputError, match=r"task.*data\.augment=false"):
        data_of(FewShot(ways=2).source(blobs(shape=(1, 4, 4), classes=10)))


def test_cleaning_refuses_it(bistable):
    outcome = bistable(*TINY, "experiment=clean", "data.augment=true", fails=True)
    assert "Set data.augment=false" in outcome.err
