"""One outer step in the paper's setting, on one thread, beside other libraries."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import peers
import torch
from racing import Contender, race, table
from torch import Tensor

import bistable as bs
from bistable.hypergradients.base import Hypergradient
from bistable.plugins.fastpath.lowrank import LowRank

BASELINE, TEN, ONE = "plain autograd", "`lowrank`, 10 replicas", "`lowrank`, 1 replica"
PEERS = {"higher": "higher", "torchopt": "TorchOpt", "jax": "JAX, `jit` over `scan`"}


def solver(source: bs.Samples, T: int, ten: bool = False, batch: int = 8) -> bs.TSGD:
    size = len(source.targets) // 5
    split = bs.Split(n_train=size, n_val=size, n_test=1000, noise=0.5)
    data = bs.Replicas(source, split, repeats=5 if ten else 1, swap=ten)
    inner, outer = (bs.Level(lr=lr, batch_size=batch) for lr in (peers.LR, 5))
    return bs.TSGD(bs.Reweighting(), data, T=T, inner=inner, outer=outer)


def ours(own: bs.TSGD, estimator: Hypergradient, exact: bool = True) -> Contender:
    def step(k: int) -> Tensor:
        own.y, gradient = estimator(own.problem, own.x, *own.inner_loop(k), own.outer_batch(k))
        return gradient["logits"][0]

    return Contender(step, exact, len(own.data))


def theirs(own: bs.TSGD, make: Callable[[list[Tensor]], peers.Step]) -> Contender:
    inner, x = make([value[0].contiguous() for value in own.y.values()]), own.x["logits"][0]

    def step(k: int) -> Tensor:
        train, val = own.inner_loop(k)[1].batch, own.outer_batch(k)
        at, labels = train.positions[0], train.targets[0].view(own.T, -1)
        inputs = train.inputs[0].view(*labels.shape, -1)
        slope = inner(
            x[at].view_as(labels), inputs, labels, val.inputs[0].flatten(1), val.targets[0]
        )
        return torch.zeros_like(x).index_add_(0, at, slope.detach().flatten())

    return Contender(step, outside_torch=lambda: getattr(inner, "peak_bytes", 0))


def floor(source: bs.Samples, T: int, batch: int) -> Contender:
    """No hypergradient: only as many multiply-adds as U W and Uᵀ D take over the non-zeros.

    They are done as dense products that stay in the cache, at the processor's full rate.
    """
    non_zeros = round(np.count_nonzero(source.inputs) / len(source.inputs))
    total = 2 * batch * T
    rows = max(n for n in range(1, 257) if total % n == 0)  # of one product
    U, W, Z = torch.ones(rows, non_zeros), torch.ones(non_zeros, 256), torch.empty(rows, 256)

    def step(k: int) -> Tensor:
        for _ in range(total // rows):
            torch.mm(U, W, out=Z)
        return Z.new_zeros(())

    return Contender(step, exact=False)


def contenders(source: bs.Samples, T: int, batch: int) -> dict[str, Contender]:
    new = partial(solver, source, T, batch=batch)
    found = {BASELINE: theirs(new(), peers.autograd)}
    for package, name in PEERS.items():
        if find_spec(package):
            found[name] = theirs(new(), getattr(peers, package))
    if find_spec("betty"):
        found["Betty (approximate)"] = replace(theirs(new(), peers.betty), exact=False)
    return found | {
        TEN: ours(new(ten=True), LowRank()),
        ONE: ours(new(), LowRank()),
        "`lowrank` in PyTorch, 10 replicas": ours(new(ten=True), LowRank(256)),
        "`unrolled`": ours(new(), bs.Unrolled()),
        "`unrolled`, segments of 8": ours(new(), bs.Unrolled(8)),
        "`truncated` (approximate)": ours(new(), bs.Truncated(), exact=False),
        "`cg` (approximate)": ours(new(), bs.ConjugateGradient(), exact=False),
        "`neumann` (approximate)": ours(new(), bs.Neumann(20), exact=False),
        "floor": floor(source, T, batch),
    }


def report(options: Namespace) -> None:
    digits = bs.mnist10k()
    tenfold = replace(
        digits, inputs=digits.inputs.repeat(10, 0), targets=np.repeat(digits.targets, 10)
    )
    settings = {f"T = {T}": (digits, T, 8) for T in options.T}
    settings["T = 32, 10× data"] = tenfold, 32, 8
    settings["T = 32, batches of 100"] = digits, 32, 100
    speed, memory, lines = {}, {}, []
    for title, setting in settings.items():
        field = contenders(*setting)
        race(field, options.rounds)
        speed[title] = {name: f"{field[BASELINE].ms / c.ms:.1f}×" for name, c in field.items()}
        speed[title][BASELINE] = f"{field[BASELINE].ms:.1f} ms"
        memory[title] = {name: f"{contender.megabytes:.2f}" for name, contender in field.items()}
        if jax := field.get(PEERS["jax"]):
            lines.append(
                f"{jax.ms / field[TEN].ms:.1f}× and {jax.ms / field[ONE].ms:.1f}× at {title}"
            )
    print("All exact contenders give the baseline's hypergradient to 1e-4 in float32.\n")
    table("Speed per replica", speed)
    table("Peak MB per replica", memory)
    if lines:
        print(f"`lowrank` against JAX, with 10 replicas and with one: {'; '.join(lines)}.\n")
