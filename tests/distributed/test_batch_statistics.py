"""Batch normalization on split batches, with threads in place of processes."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import batch_norm

from bistable import InputError, Network
from bistable.core.params import BUFFER, dot, gradient, leaves, replicate, trainable
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.distributed.sharding import Sharding, sharded
from tests.support import blobs, replicas

REPLICAS = 3  # enough for vmap


def on_ranks(monkeypatch, count, work, half=False):
    """Return each rank's `work(rank)`, and the number of all-reduces. The threads take turns."""
    turn, barrier = threading.Lock(), threading.Barrier(count, timeout=60)
    local, sent = threading.local(), [[] for _ in range(count)]

    def all_reduce(tensor):
        sent[local.rank].append(tensor.clone())
        index, generator = len(sent[local.rank]) - 1, torch.get_rng_state()
        turn.release()
        try:
            barrier.wait()
        finally:
            turn.acquire()
        torch.set_rng_state(generator)
        tensor.copy_(torch.stack([each[index] for each in sent]).sum(dim=0))

    def as_rank(rank):
        local.rank = rank
        with turn, sharded(Sharding(rank, count, half)):
            return work(rank)

    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    # The choice of attention is global, and the threads would restore it in the wrong order.
    with sdpa_kernel(SDPBackend.MATH), ThreadPoolExecutor(count) as pool:
        return list(pool.map(as_rank, range(count))), len(sent[0])


def prepared(module, size, dtype=torch.float64):
    """Return a network, its parameters, and a batch of samples of the shape (4, 6)."""
    network = Network(module)
    network.prepare(replicas(blobs(shape=(4, 6)), dtype=dtype))
    params = replicate([network.start()], REPLICAS, dtype, torch.device("cpu"))
    with torch_seeded(0):
        params |= {name: v + 0.1 * torch.randn_like(v) for name, v in trainable(params).items()}
        inputs = torch.randn(REPLICAS, size, 4, 6, dtype=dtype)
    batch = Batch({"inputs": inputs}, np.arange(REPLICAS))
    network(dict(params), batch)  # a first call examines the module
    return network, params, batch


def derivatives(network, params, batch, forward_mode=False):
    """Return what a training pass and then an evaluation give, and derivatives of that."""
    point = leaves(trainable(params) | {"inputs": batch.inputs})

    def loss(point):
        state = params | {name: point[name] for name in trainable(params)}
        trained = network(state, batch.replace(inputs=point["inputs"]), train=True)
        return (trained.sin() + network(state, batch).sin()).mean(), state

    value, state = loss(point)
    [first] = gradient(value, point, create_graph=True)
    direction = {name: v.detach().cos() for name, v in point.items()}
    if forward_mode:
        dual = {name: forward_ad.make_dual(v, direction[name]) for name, v in point.items()}
        slope = forward_ad.unpack_dual(loss(dual)[0]).tangent
    else:
        slope = dot(first, direction).sum()
    return value, state, first, slope, gradient(slope, point)


class Activated(nn.SyncBatchNorm):
    def forward(self, inputs):
        return super().forward(inputs).tanh()


class Functional(nn.Module):
    """In training, it standardizes its weights, each sample alone, and all frames together."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 6))
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("variance", torch.ones(3))

    def forward(self, inputs):
        weight = self.weight
        if self.training:
            weight = batch_norm(weight[None], None, None, training=True)[0]
            inputs = batch_norm(inputs.flatten(1)[None], None, None, training=True).view_as(inputs)
        frames = inputs.flatten(0, 1) @ weight.T
        return batch_norm(frames, self.mean, self.variance, training=self.training).view(-1, 4, 3)


def after_linear(*layers):
    with torch_seeded(0):
        return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), *layers)


def by_vmap():
    return after_linear(nn.BatchNorm1d(4), nn.Unflatten(2, (2, 3)), nn.BatchNorm2d(4))


def in_the_loop():
    layers = nn.Dropout(0.3), nn.BatchNorm1d(4, momentum=None), nn.BatchNorm1d(4).eval()
    return after_linear(*layers, nn.Unflatten(2, (1, 2, 3)), nn.BatchNorm3d(4, affine=False))


def without_running_statistics():
    return after_linear(nn.BatchNorm1d(4, track_running_stats=False))


def synchronized():
    return after_linear(nn.SyncBatchNorm(4), Activated(4))


def functional():
    with torch_seeded(0):
        return Functional()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("model", "processes", "size"),
    [
        (by_vmap, 2, 7),
        (by_vmap, 4, 2),  # two ranks have no sample of their own
        (in_the_loop, 3, 7),
        (without_running_statistics, 2, 6),
        (synchronized, 2, 3),
        (functional, 2, 5),
    ],
)
def test_values_buffers_and_derivatives_are_those_of_one_process(
    monkeypatch, model, processes, size
):
    alone, *each = (prepared(model(), size) for _ in range(processes + 1))
    expected = derivatives(*alone)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)  # SyncBatchNorm asks

    def in_both_modes(rank):
        return [derivatives(*each[rank], forward_mode) for forward_mode in (False, True)]

    with forward_ad.dual_level():
        results, _ = on_ranks(monkeypatch, processes, in_both_modes)
    torch.testing.assert_close(results, [[expected] * 2] * processes, rtol=1e-9, atol=1e-11)


def trained(network, params, batch):
    return network(params, batch, train=True), params


def test_all_replicas_share_one_all_reduce_for_each_layer_and_match_pytorch(monkeypatch):
    each = [prepared(by_vmap(), 7) for _ in range(2)]
    _, start, batch = each[0]
    module = by_vmap().double()
    module.load_state_dict({name.removeprefix(BUFFER): v[1] for name, v in start.items()})
    [_, (outputs, params)], count = on_ranks(monkeypatch, 2, lambda rank: trained(*each[rank]))
    assert count == 2 + 1  # the last one is for the outputs
    torch.testing.assert_close(outputs[1], module(batch.inputs[1]))
    after = {name.removeprefix(BUFFER): value[1] for name, value in params.items()}
    torch.testing.assert_close(after, dict(module.state_dict()))


class Shifted(nn.Module):
    def __init__(self, dtype, shift):
        super().__init__()
        self.norm, self.dtype, self.shift = nn.BatchNorm1d(4, momentum=1.0), dtype, shift

    def forward(self, inputs):
        return self.norm((inputs + self.shift).to(self.dtype))


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize(("dtype", "shift"), [(torch.float32, 1000), (torch.bfloat16, 30)])
def test_a_large_mean_costs_the_variance_few_digits(monkeypatch, processes, dtype, shift):
    each = [prepared(Shifted(dtype, shift), 7, torch.float32) for _ in range(processes)]
    half = dtype == torch.bfloat16
    results, _ = on_ranks(monkeypatch, processes, lambda rank: trained(*each[rank]), half)
    exact = (each[0][2].inputs + shift).to(dtype).double().var(dim=(1, 3))
    variance = results[0][1][f"{BUFFER}norm.running_var"]
    torch.testing.assert_close(variance, exact.float(), rtol=1e-4, atol=0)


def test_a_dry_run_needs_no_other_process():
    network, params, batch = prepared(by_vmap(), 7)
    point = leaves(trainable(params))
    with sharded(Sharding(0, 2, dry_run=True)):
        [slope] = gradient(network(params | point, batch, train=True).sin().sum(), point)
    assert all(value.isfinite().all() and value.any() for value in slope.values())


class Rounding(nn.Module):
    """Its last digits depend on the size of the batch, as those of a matrix product may."""

    def forward(self, inputs):
        return inputs * (1 + 1e-14 * len(inputs))


def test_rounding_in_a_deep_network_is_not_taken_for_mixing():
    with torch_seeded(0):
        layers = [(nn.Linear(24, 24), Rounding(), nn.BatchNorm1d(24)) for _ in range(30)]
    network, params, batch = prepared(nn.Sequential(nn.Flatten(), *sum(layers, ())), 2)
    with sharded(Sharding(0, 2, dry_run=True)):
        assert network(params, batch, train=True).isfinite().all()


class Selecting(nn.Module):
    """It normalizes only the frames that are not padding."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(6)

    def forward(self, inputs):
        kept = inputs.any(dim=2)
        return inputs.index_put((kept,), self.norm(inputs[kept]))


def test_rows_that_change_in_number_after_the_test_are_refused():
    network, params, batch = prepared(Selecting(), 7)
    padded = copy.deepcopy(batch)
    padded.inputs[:, 0, -1] = 0
    with sharded(Sharding(0, 2, dry_run=True)):
        network(params, batch, train=True)
        with pytest.raises(InputError, match=r"inputs\.flatten\(0, 1\)"):
            network(params, padded, train=True)
