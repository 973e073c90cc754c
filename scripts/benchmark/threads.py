"""What a second thread gives the kernel, at ten replicas."""

from argparse import Namespace
from dataclasses import replace

import cores
import torch
from racing import Contender, race, table
from speed import ours, solver
from torch import Tensor

import bistable as bs
from bistable.plugins.fastpath.lowrank import LowRank


def on_threads(count: int, T: int) -> Contender:
    contender = ours(solver(bs.mnist10k(), T, ten=True), LowRank())

    def step(k: int) -> Tensor:
        if torch.get_num_threads() != count:
            torch.set_num_threads(count)
        return contender.step(k)

    return replace(contender, step=step)


def report(options: Namespace) -> None:
    if len(cores.AVAILABLE) < 2:
        print("Two threads are not measured, since there is one core.\n")
        return
    cores.use(2)
    columns = {}
    for T in options.T:
        one, two = on_threads(1, T), on_threads(2, T)
        race({"one thread": one, "two threads": two}, options.rounds)
        columns[f"T = {T}"] = {"two threads against one": f"{one.ms / two.ms:.2f}×"}
    torch.set_num_threads(1)
    cores.use(1)
    table("`lowrank`, 10 replicas", columns)
