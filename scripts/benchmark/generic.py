"""Models without a fast path, with ten replicas: three ways to the hypergradient, and JAX."""

from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import peers
import torch
from racing import Contender, race, table
from speed import ours
from torch import Tensor, nn

import bistable as bs

JAX, COMPILED = "JAX, `jit` over `vmap` and `scan`", "`compile=true`"


def normed(*widths: int) -> nn.Module:
    hidden = [(nn.Linear(a, b), nn.LayerNorm(b), nn.ELU()) for a, b in pairwise(widths[:-1])]
    return nn.Sequential(nn.Flatten(), *sum(hidden, ()), nn.Linear(*widths[-2:]))


def convolutions() -> nn.Module:
    first, second = nn.Conv2d(1, 8, 3, 2, 1), nn.Conv2d(8, 16, 3, 2, 1)
    return nn.Sequential(first, nn.ELU(), second, nn.ELU(), nn.Flatten(), nn.Linear(784, 10))


def table_data() -> bs.Samples:
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(8000, 30)).astype(np.float32)
    return bs.Samples(inputs, inputs[:, :10].argmax(axis=1), tuple("0123456789"))


SMALL, MEDIUM, LARGE = (
    f"{n}-10 with layer norm" for n in ("30-64-64", "784-256-64", "784-1024-1024")
)
MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[], bs.Samples]]] = {
    SMALL: (lambda: normed(30, 64, 64, 10), table_data),
    MEDIUM: (lambda: normed(784, 256, 64, 10), bs.mnist10k),
    LARGE: (lambda: normed(784, 1024, 1024, 10), bs.mnist10k),
    "two small convolutions": (convolutions, bs.mnist10k),
}
# The model, T, and whether it is compiled too.
ROWS = [
    (SMALL, 8, True),
    (MEDIUM, 8, True),
    (MEDIUM, 32, True),
    (LARGE, 8, False),
    ("two small convolutions", 8, False),
]


def tsgd(
    model: Callable[..., nn.Module], source: bs.Samples, T: int, repeats: int, device: str = "cpu"
) -> bs.TSGD:
    """In the paper's setting, with twins."""
    split = bs.Split(n_train=2000, n_val=2000, n_test=1000, noise=0.5)
    data = bs.Replicas(source, split, repeats=repeats, swap=True, device=device)
    levels = {"inner": bs.Level(lr=peers.LR), "outer": bs.Level(lr=5)}
    return bs.TSGD(bs.Reweighting(model), data, T=T, **levels)


def solver(name: str, T: int) -> bs.TSGD:
    model, source = MODELS[name]
    return tsgd(model, source(), T, repeats=5)


def by_default(own: bs.TSGD, compiled: bool = False) -> Contender:
    if compiled:
        own.compile()
    return ours(own, own.hypergradient)


def in_jax(own: bs.TSGD) -> Contender:
    """`jit` of `vmap` over the replicas, with `scan` over the steps."""
    import jax
    import jax.numpy as jnp

    def apply(layer: nn.Module, W: Any, b: Any, h: Any) -> Any:
        if isinstance(layer, nn.Linear):
            return h @ W + b
        if isinstance(layer, nn.LayerNorm):
            return jax.nn.standardize(h, epsilon=layer.eps) * W + b
        if isinstance(layer, nn.Conv2d):
            return jax.lax.conv(h, W, (2, 2), [(1, 1), (1, 1)]) + b[:, None, None]
        return jax.nn.elu(h) if isinstance(layer, nn.ELU) else h.reshape(len(h), -1)

    def losses(y: Any, h: Any, labels: Any) -> Any:
        for i, layer in enumerate(own.problem.classifier.network.module):
            h = apply(layer, y.get(f"{i}.weight"), y.get(f"{i}.bias"), h)
        return -jnp.take_along_axis(jax.nn.log_softmax(h), labels[:, None], axis=1)[:, 0]

    def inner(y: Any, batch: Any) -> Any:
        slopes = jax.grad(lambda y: (jax.nn.sigmoid(batch[0]) * losses(y, *batch[1:])).mean())(y)
        return {name: value - peers.LR * slopes[name] for name, value in y.items()}, None

    def outer(x: Any, y: Any, U: Any, Y: Any, *val: Any) -> Any:
        last, _ = jax.lax.scan(inner, y, (x, U, Y))
        return losses(last, *val).mean(), last

    compiled = jax.jit(jax.vmap(jax.grad(outer, has_aux=True)))
    y = {name: jnp.asarray((v.mT if v.ndim == 3 else v).numpy()) for name, v in own.y.items()}

    def step(k: int) -> Tensor:
        train, val, x = own.inner_loop(k)[1].batch, own.outer_batch(k), own.x["logits"]
        given = x.gather(1, train.positions), train.inputs, train.targets
        logits, U, Y = (value.unflatten(1, (own.T, -1)).numpy() for value in given)
        found = compiled(logits, y, U, Y, val.inputs.numpy(), val.targets.numpy())
        slopes = torch.from_numpy(np.array(jax.block_until_ready(found)[0])).flatten(1)
        return torch.zeros_like(x).scatter_add_(1, train.positions, slopes)[0]

    return Contender(step, replicas=len(own.data))


def report(options: Namespace) -> None:
    columns: dict[str, dict[str, str]] = {}
    for name, T, compiled in ROWS:
        field = {JAX: in_jax(solver(name, T))} if find_spec("jax") else {}
        field["`unrolled`"] = ours(solver(name, T), bs.Unrolled())
        field["the default"] = by_default(solver(name, T))
        if compiled:
            field[COMPILED] = by_default(solver(name, T), compiled=True)
        race(field, options.rounds)
        [(first, baseline), *others] = field.items()
        cells = {first: f"{baseline.ms:.2f} ms"}
        cells |= {title: f"{baseline.ms / each.ms:.2f}×" for title, each in others}
        for title, cell in (cells | {COMPILED: cells.get(COMPILED, "")}).items():
            columns.setdefault(title, {})[f"{name}, T = {T}"] = cell
    table("Speed per replica", columns)
