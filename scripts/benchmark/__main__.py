"""Time one outer step in the paper's setting, on one thread, beside other libraries.

python scripts/benchmark [--T 1 8 32 128] [--rounds 9]
"""

import argparse
import os
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.util import find_spec

# One core for every library, before any of them starts its threads.
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
os.environ["JAX_PLATFORMS"] = "cpu"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import job
import numpy as np
import peers
import torch
from torch import Tensor

import bistable as bs
from bistable.hypergradients.base import Hypergradient
from bistable.hypergradients.lowrank import LowRank
from bistable.memory import PeakMemory

BASELINE, TEN, ONE = "plain autograd", "`lowrank`, 10 replicas", "`lowrank`, 1 replica"
PEERS = {"higher": "higher", "torchopt": "TorchOpt", "jax": "JAX, `jit` over `scan`"}


@dataclass
class Contender:
    """`step(k)` draws the batches of outer step k, and returns the first replica's gradient."""

    step: Callable[[int], Tensor]
    exact: bool = True
    replicas: int = 1
    outside_torch: Callable[[], int] = lambda: 0
    seconds: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return 1e3 * statistics.median(self.seconds) / self.replicas

    @property
    def megabytes(self) -> float:
        with PeakMemory() as memory:
            self.step(0)
        return (memory.peak + self.outside_torch()) / 1e6 / self.replicas


def solver(source: bs.Samples, T: int, ten: bool = False) -> bs.TSGD:
    size = len(source.targets) // 5
    split = bs.Split(n_train=size, n_val=size, n_test=1000, noise=0.5)
    data = bs.Replicas(source, split, repeats=5 if ten else 1, swap=ten)
    return bs.TSGD(bs.Reweighting(), data, T=T, inner=bs.Level(lr=peers.LR), outer=bs.Level(lr=5))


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

    return Contender(step, make is not peers.floor, 1, lambda: getattr(inner, "peak_bytes", 0))


def contenders(source: bs.Samples, T: int) -> dict[str, Contender]:
    found = {BASELINE: theirs(solver(source, T), peers.autograd)}
    for package, name in PEERS.items():
        if find_spec(package):
            found[name] = theirs(solver(source, T), getattr(peers, package))
    return found | {
        TEN: ours(solver(source, T, ten=True), LowRank()),
        ONE: ours(solver(source, T), LowRank()),
        "`unrolled`": ours(solver(source, T), bs.Unrolled()),
        "`unrolled`, segments of 8": ours(solver(source, T), bs.Unrolled(8)),
        "`truncated` (approximate)": ours(solver(source, T), bs.Truncated(), exact=False),
        "`cg` (approximate)": ours(solver(source, T), bs.ConjugateGradient(), exact=False),
        "`neumann` (approximate)": ours(solver(source, T), bs.Neumann(20), exact=False),
        "floor: two dense products": theirs(solver(source, T), peers.floor),
    }


def race(field: dict[str, Contender], rounds: int) -> None:
    """The contenders take turns, so that a slow moment of the machine hits all alike."""
    gradients = {name: contender.step(0) for name, contender in field.items()}
    for name, gradient in gradients.items():
        error = (gradient - gradients[BASELINE]).norm() / gradients[BASELINE].norm()
        if field[name].exact and not error < 1e-4:
            raise SystemExit(f"{name} is off by {error:.1e} from the baseline's hypergradient.")
    for k in range(rounds):
        for contender in field.values():
            began = time.perf_counter()
            while (start := time.perf_counter()) < began + 0.15:
                contender.step(k + 1)
                contender.seconds.append(time.perf_counter() - start)


def table(title: str, columns: dict[str, dict[str, str]]) -> None:
    rows = [[title, *columns], ["---"] + ["---:"] * len(columns)]
    names = next(iter(columns.values()))
    rows += [[name, *(column[name] for column in columns.values())] for name in names]
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n", end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--T", type=int, nargs="+", default=[1, 8, 32, 128])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--job-steps", type=int, default=400)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers' deprecations
    torch.set_num_threads(1)

    digits = bs.mnist10k()
    tenfold = replace(
        digits, inputs=digits.inputs.repeat(10, 0), targets=np.repeat(digits.targets, 10)
    )
    settings = {f"T = {T}": (digits, T) for T in options.T} | {"T = 32, 10× data": (tenfold, 32)}
    speed, memory, lines = {}, {}, []
    for title, (source, T) in settings.items():
        field = contenders(source, T)
        race(field, options.rounds)
        speed[title] = {name: f"{field[BASELINE].ms / c.ms:.1f}×" for name, c in field.items()}
        speed[title][BASELINE] = f"{field[BASELINE].ms:.1f} ms"
        memory[title] = {name: f"{contender.megabytes:.1f}" for name, contender in field.items()}
        if jax := field.get(PEERS["jax"]):
            lines.append(
                f"{jax.ms / field[TEN].ms:.1f}× and {jax.ms / field[ONE].ms:.1f}× at {title}"
            )
    print("All exact contenders give the baseline's hypergradient to 1e-4 in float32.\n")
    table("Speed per replica", speed)
    table("Peak MB per replica", memory)
    if lines:
        print(f"`lowrank` against JAX, with 10 replicas and with one: {'; '.join(lines)}.\n")
    print(job.profile(options.job_steps))


if __name__ == "__main__":
    main()
