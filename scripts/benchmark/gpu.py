"""What a GPU gives an outer step of TSGD at T = 32, beside one thread of the same machine."""

from argparse import Namespace
from dataclasses import replace

import generic
import torch
from racing import Contender, race, table
from speed import ours
from torch import Tensor

import bistable as bs
from bistable.models.zoo.mlp import MLP

CPU = "one CPU thread, 10 replicas"
MODELS = {
    "the paper's MLP, `lowrank`": MLP,
    "784-256-64-10 with layer norm": lambda: generic.normed(784, 256, 64, 10),
    "two small convolutions": generic.convolutions,
}


def on(device: str, name: str, repeats: int) -> Contender:
    own = generic.tsgd(MODELS[name], bs.mnist10k(), 32, repeats, device)
    contender = ours(own, own.hypergradient)

    def step(k: int) -> Tensor:
        return contender.step(k).cpu()  # which waits for the GPU

    return replace(contender, step=step)


def report(options: Namespace) -> None:
    if not torch.cuda.is_available():
        print("A GPU is not measured, since there is none.\n")
        return
    columns = {}
    for name in MODELS:
        field = {CPU: on("cpu", name, 5)}
        field |= {f"the GPU, {2 * n} replicas": on("cuda", name, n) for n in (5, 50)}
        race(field, options.rounds)
        columns[name] = {title: f"{field[CPU].ms / c.ms:.1f}×" for title, c in field.items()}
        columns[name][CPU] = f"{field[CPU].ms:.1f} ms"
    table(f"Speed per replica, with {torch.cuda.get_device_name()}", columns)
