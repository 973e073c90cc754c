"""Each process's part of a batch, one process after the other."""

import copy

import pytest
import torch
from torch import nn
from torchvision.ops import StochasticDepth

from bistable import InputError, Network
from bistable.core.params import replicate
from bistable.distributed.sharding import Sharding, sharded
from tests.support import blobs, replicas


class Attending(nn.Module):
    """Its attention and its recurrent layer draw masks with the samples on other axes."""

    def __init__(self):
        super().__init__()
        self.attention = nn.TransformerEncoderLayer(6, 2, 8, dropout=0.3, batch_first=True)
        self.recurrent = nn.GRU(6, 3, num_layers=2, dropout=0.3, batch_first=True)

    def forward(self, inputs):
        return self.recurrent(self.attention(inputs))[0][:, -1]


class Doing(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(6, 3)

    def forward(self, inputs):
        return self.function(self.layer(inputs))


def after_linear(*layers):
    return lambda: nn.Sequential(nn.Linear(6, 3), *copy.deepcopy(layers))


def prepared(model, size=7):
    data = replicas(blobs(shape=(4, 6)), repeats=3)
    network = Network(model)
    network.prepare(data)
    params = replicate([network.start() for _ in range(3)], 1, torch.float64, data.pool.device)
    return network, params, data.draw("train", size, range(1, 2))


@pytest.mark.parametrize(("processes", "size"), [(2, 7), (3, 4), (4, 2)])
@pytest.mark.parametrize(
    "model",
    [
        after_linear(nn.Dropout(0.5), nn.Dropout1d(0.3), nn.AlphaDropout(0.2)),
        after_linear(StochasticDepth(0.5, "row"), StochasticDepth(0.1, "batch")),
        lambda: Doing(lambda h: h + torch.randn_like(h) * torch.rand(len(h), 1, 1) + torch.rand(3)),
        Attending,
    ],
)
def test_the_parts_add_up_to_the_whole_with_its_random_numbers(model, processes, size):
    network, params, batch = prepared(model, size)
    parts = []
    for rank in range(processes):
        with sharded(Sharding(rank, processes, dry_run=True)):
            parts.append(network(dict(params), batch, train=True))
    assert parts[0][:, -1].eq(0).all()
    torch.testing.assert_close(sum(parts), network(params, batch, train=True), rtol=0, atol=1e-12)


def centred(h):
    return h - h.mean(dim=0)


def normalized(h):
    return nn.functional.batch_norm(h, None, None, training=True)


def silently_centred():
    last = nn.Linear(3, 3)
    nn.init.zeros_(last.weight)
    return nn.Sequential(Doing(centred), last)


class OwnBackward(torch.autograd.Function):
    forward = staticmethod(lambda _, h: normalized(h))
    backward = staticmethod(lambda _, adjoint: adjoint)


def by_frames(h):
    """The rows hold every sample's first frame, then every sample's second, and so on."""
    return normalized(h.transpose(0, 1).flatten(0, 1)).unflatten(0, (4, -1)).transpose(0, 1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (silently_centred, "depend on the other samples"),
        (lambda: Doing(lambda h: normalized(centred(h))), "depend on the other samples"),
        (lambda: Doing(lambda h: centred(normalized(h))), "depend on the other samples"),
        (lambda: Doing(OwnBackward.apply), "depend on the other samples"),
        (lambda: Doing(lambda h: normalized(h.transpose(0, 2)).transpose(0, 2)), "its first axis"),
        (lambda: Doing(by_frames), "rows do not go sample by sample"),
        (after_linear(nn.InstanceNorm1d(4, track_running_stats=True)), "or a buffer depend on"),
        (lambda: Doing(centred), "Doing lets an output"),
        (lambda: Doing(lambda h: (h, h.sum())), "no entry for each sample"),
        (
            lambda: Doing(lambda h: h * torch.rand(len(h), len(h))[:, :1, None]),
            "belong to no one sample",
        ),
    ],
)
def test_a_model_that_mixes_samples_is_refused(model, message):
    network, params, batch = prepared(model)
    with sharded(Sharding(0, 2, dry_run=True)), pytest.raises(InputError, match=message):
        network(params, batch, train=True)
